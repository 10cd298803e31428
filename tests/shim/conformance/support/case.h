/* The conformance suite. A case is a correct CUDA program in a function, and must pass on the real
 * and the simulated driver, without and with the shim. Many cases can share a process, so each
 * frees what it takes. Any thread may use EXPECT. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"
#include "base/units.h"
#include "interpose/mempool.h"
#include "tests/simgpu/kernels.h"

/* `needs` is words, with spaces between them; tests/conformance.py reads them:
 *   simulated     several devices, or a look inside the driver
 *   shim, pool    says nothing without the shim, or without a pool
 *   arena         is for MEMPOOL_POOL=arena alone
 *   auto          is for MEMPOOL_POOL=auto alone, and does its own churning
 *   untraced      leaves no trace
 *   plan          is for MEMPOOL_PLAN=auto alone
 *   ipc           exports a block, which swapping refuses
 *   whole-device  fills the device, or counts its free bytes
 *   own-process   ruins the process, or has settings that other cases can't share
 *   NAME=value    an environment variable */
#define CASE(name, needs)                                     \
    static void name(void);                                   \
    __attribute__((constructor)) static void add_##name(void) \
    {                                                         \
        case_add(#name, needs, name);                         \
    }                                                         \
    static void name(void)

/* Not a case, but what a second process runs; see peer.h. */
#define HELPER(name) CASE(name, "helper")

void case_add(const char *name, const char *needs, void (*run)(void));

/* A failed expectation is reported, and the case goes on. */
#define EXPECT_EQ(actual, expected) \
    expect_equal((uint64_t)(actual), (uint64_t)(expected), #actual, __FILE__, __LINE__)
#define EXPECT(condition) EXPECT_EQ(!!(condition), true)
#define OK(call) EXPECT_EQ(call, CUDA_SUCCESS)
#define EXPECT_AT_MOST(actual, most) expect_at_most(actual, most, #actual, __FILE__, __LINE__)

void expect_equal(uint64_t actual, uint64_t expected, const char *text, const char *file, int line);
void expect_at_most(uint64_t actual, uint64_t most, const char *text, const char *file, int line);

/* ---- What every case starts with ---- */

#define SLOW_NS (30 * NS_PER_MS) /* a kernel that outlasts the calls which follow its launch */
#define TWO_DEVICES "simulated SIMGPU_DEVICES=2"
#define OLD_IDLE "MEMPOOL_IDLE=100ms"
#define PAST_IDLE_NS (150 * NS_PER_MS)
#define BLOCK (4 * MIB)

enum { OLD_WORD = 0x01d01d, NEW_WORD = 0x4e3e3 };

/* A context with its kernels and two non-blocking streams. */
struct gpu {
    CUcontext ctx;
    struct kernels kernels;
    CUstream stream, other_stream;
    uint32_t *mailbox; /* a pinned word, zero at the start of a case */
};

/* The primary context of device 0, which is current. */
extern struct gpu gpu;

/* Fills in the rest for the current context. */
struct gpu gpu_prepare(void);
struct gpu gpu_open_primary(CUdevice device);
struct gpu gpu_create(CUdevice device);

/* A second context on device 0, made once. It is not made current. */
const struct gpu *second_context(void);

/* ---- Steps that cases share; each expects success ---- */

CUdeviceptr device_block(size_t size);
void *pinned_block(size_t size);

/* Allocates and frees `count` blocks, twice, which leaves them in any pool's cache. */
void warm_cache(size_t size, int count);

void expect_filled(CUdeviceptr block, size_t size, uint32_t word);
void expect_usable(CUdeviceptr block, size_t size);
uint64_t free_bytes(void);
uint64_t total_bytes(void);
uint64_t buffer_id(CUdeviceptr block);
void sleep_ns(uint64_t ns);
void on_another_thread(void (*run)(void *), void *argument);
bool has_context_events(void);

/* Starts work that sets the mailbox when it ends, SLOW_NS from now. */
void start_slow_work(const struct gpu *on);
bool slow_work_is_done(const struct gpu *on);

/* Starts a kernel that runs until it is stopped. A call that waits for it would hang, so after a
 * few seconds a watchdog stops it and fails the case. */
void start_persistent_kernel(void);
void stop_persistent_kernel(void);

CUmemAllocationProp physical_on_device(void);
void grant_access(CUdeviceptr addr, size_t size);

/* See churn.c and one_stack.c. start_churn() makes that stack one that churns, in the current
 * context. */
enum { CHURN_ROUNDS = 2 };
extern bool cases_churn;
void start_churn(void);
bool churn_reaches_arena(void);
bool is_in_arena(CUdeviceptr block);
CUdeviceptr churning_block(size_t size);
void load_mpi(void); /* an empty library of that name */
typeof(cuMemAlloc_v2) alloc_from_one_stack, __real_cuMemAlloc_v2;
typeof(cuMemAllocPitch_v2) pitch_from_one_stack, __real_cuMemAllocPitch_v2;

/* For `simulated` cases. */
void expect_pool_at_work(void);
uint64_t driver_calls(const char *call);
uint64_t driver_bytes(int device);
void driver_fail(const char *call, uint64_t times, CUresult status);
void driver_before(const char *call, void (*run)(void));

/* The version that every driver exports; cuda.h now names a later one. */
CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device);
