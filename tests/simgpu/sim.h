/* The inside of the simulated driver: entry points, devices, contexts and handles.
 *
 * Threads: one lock guards everything. ENTER takes it for the rest of the function, and only the
 * waits in queue.h drop it, so whatever was looked up before a wait is stale after it. */
#pragma once

#define __CUDA_API_VERSION_INTERNAL /* declare every version of a call under its own symbol */
#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"
#include "base/units.h"
#include "interpose/cuda/driver/newer_types.h"
#include "tests/simgpu/simgpu.h"

/* The driver's signatures are given, and many of their parameters mean nothing here. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { MAX_DEVICES = 16, MAX_CONTEXTS = 256 };

#define DEVICE_PAGE (2 * MIB)
#define DEVICE_ALIGNMENT UINT64_C(512)

/* ---- Entry points ---- */

struct entry_point {
    const char *symbol;
    void *function;
    long since; /* the CUDA version that brought it */
};

/* Defines an exported call and lists it for cuGetProcAddress. */
#define API(symbol, since, ...)                                                                   \
    EXPORT CUresult symbol(__VA_ARGS__);                                                          \
    static struct entry_point entry_##symbol                                                      \
        __attribute__((used, aligned(8), section("entries"))) = {#symbol, (void *)symbol, since}; \
    CUresult symbol(__VA_ARGS__)

/* The same call under another symbol. `arguments` is in brackets. */
#define VARIANT(symbol, since, target, arguments, ...) \
    API(symbol, since, __VA_ARGS__)                    \
    {                                                  \
        return target arguments;                       \
    }

/* For the per-thread variants, where the null stream means the thread's own. */
#define OWN(stream) ((stream) ? (stream) : CU_STREAM_PER_THREAD)

#define TRY(expression)                  \
    do {                                 \
        CUresult failure = (expression); \
        if (failure != CUDA_SUCCESS)     \
            return failure;              \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

/* Counts the call, and returns from it if it is to fail or the driver is not initialised. */
#define ENTER_UNLOCKED()                   \
    static struct call *_Atomic this_call; \
    TRY(call_begin(&this_call, __func__))

#define ENTER()       \
    ENTER_UNLOCKED(); \
    LOCK();           \
    checkpoint_wait()

#define LOCK() \
    __attribute__((cleanup(unlock_at_return), unused)) int locked = pthread_mutex_lock(&sim_lock)

struct call;
extern pthread_mutex_t sim_lock;
extern const int driver_version;

/* The second also blocks while cuCheckpointProcessLock is in effect. */
CUresult call_count(struct call *_Atomic *cache, const char *symbol);
CUresult call_begin(struct call *_Atomic *cache, const char *symbol);
void calls_configure(void);

static inline void unlock_at_return(const int *locked)
{
    (void)locked;
    pthread_mutex_unlock(&sim_lock);
}

extern _Atomic CUprocessState process_state;
void checkpoint_wait(void);               /* until the process is unlocked; drops the lock */
void checkpoint_forbid(const char *what); /* dies if it is checkpointed */

/* ---- Settings and devices ---- */

struct config {
    uint64_t devices;
    uint64_t capacity_bytes;
    uint64_t pinned_bytes;
    uint64_t context_bytes;
    uint64_t module_bytes;
    uint64_t launch_bytes;
    uint64_t slab_objects;
    uint64_t delay_ns;
};

extern struct config config;
extern atomic_bool initialised;
extern atomic_bool forked; /* after cuInit, which leaves the child without a driver */

/* Ends the process, for a mistake in a test or a host that is out of memory. */
_Noreturn void die(const char *what, const char *detail);
void *zalloc(size_t size);

CUresult device_check(CUdevice device);
CUdevice device_named(const char *uuid); /* -1 if it is not visible */
uint64_t device_free_bytes(CUdevice device);
uint64_t device_used_bytes(CUdevice device); /* by this process */

/* Take and give back capacity; `device` may be SIMGPU_HOST. */
CUresult device_charge(CUdevice device, uint64_t bytes);
void device_refund(CUdevice device, uint64_t bytes);

/* ---- Contexts ---- */

/* Slots are reused, so a new context can have a dead one's handle, as on the real driver. */
struct CUctx_st {
    atomic_bool active;
    bool has_local_memory;
    uint64_t slab_slots[2], slab_used[2]; /* for streams, and for events */
    atomic_int fault;                     /* sticky */
    atomic_int unfinished;                /* queued operations */
    atomic_int captures;
    CUdevice device;
    unsigned flags;
    unsigned retains;
    uint64_t id;
    uint64_t charged_bytes; /* for itself and its kernels' local memory */
    size_t limits[CU_LIMIT_MAX];
    bool reaches[MAX_CONTEXTS]; /* peers that it has enabled */
    CUstream legacy_stream;
    struct slab *shared_slabs;
    /* The last pass over the queue that met unfinished work of each sort. */
    uint64_t any_pass, legacy_pass, blocking_pass, fence_pass;
};

CUresult context_check(CUcontext ctx);
CUresult context_current(CUcontext *out);
bool context_reaches(CUcontext from, CUcontext owner);

/* Declares `ctx`, the thread's context, or returns the error. */
#define USE_CURRENT_CONTEXT() \
    CUcontext ctx;            \
    TRY(context_current(&ctx))

/* ---- Handles ---- */

enum object_kind { STREAM, EVENT, MODULE, FUNCTION, ARRAY, GRAPH, GRAPH_EXEC, POOL, PHYSICAL };

/* The first member of everything that a handle points to. */
struct object {
    enum object_kind kind;
    CUcontext ctx; /* it dies with this context, if any */
    unsigned references;
    void (*finish)(void *object); /* before it is freed; may be NULL */
};

void *object_create(enum object_kind kind, size_t size, CUcontext ctx, void (*finish)(void *));
CUresult object_check(const void *handle, enum object_kind kind);
void object_hold(void *object);
void object_drop(void *object);

/* Makes the handle invalid, and drops its reference. */
void object_destroy(void *object);
void objects_destroy_all(CUcontext ctx);
