/* mempool's API for C and C++: name scopes, mark steps, switch recording, read the totals,
 * pause and resume.
 *
 * Copy this header; there is nothing to link. Without libmempool.so preloaded, every call does
 * nothing. Any thread may call. Scopes belong to the thread that pushes them. */
#ifndef MEMPOOL_H
#define MEMPOOL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MEMPOOL_ALL_DEVICES (-1) /* bytes add up; each peak is the largest of any device */

/* Device memory, in bytes. */
struct mempool_totals {
    uint64_t held_bytes, peak_held_bytes;     /* what the driver gave */
    uint64_t live_bytes, peak_live_bytes;     /* what the program asked for */
    uint64_t tensor_bytes, peak_tensor_bytes; /* what PyTorch carved out of that */
};

/* What the library exports as `mempool_api_v1`. Call the functions below instead. */
struct mempool_api {
    void (*scope_push)(const char *name);
    void (*scope_pop)(void);
    void (*step)(void);
    void (*start)(void);
    void (*stop)(void);
    void (*trim)(void);
    int (*totals)(int device, struct mempool_totals *totals);
};

enum mempool_pause_result {
    MEMPOOL_REFUSED,          /* the process goes on; stderr says why */
    MEMPOOL_NOTHING_TO_PAUSE, /* no library, or no use of CUDA yet */
    MEMPOOL_PARTLY_PAUSED,    /* some memory had to stay on the GPU */
    MEMPOOL_PAUSED
};

/* What the library exports as `mempool_pause_api_v1`. */
struct mempool_pause_api {
    int (*pause)(int keep_context);
    int (*resume)(void);
};

/* The address of a weak symbol is taken from the GOT by hand: in a program built without -fPIE the
 * linker would otherwise settle on NULL, and the preload could not change it. */
#if defined(__linux__) && defined(__x86_64__)
#define MEMPOOL_FIND_(symbol, out)                                      \
    __asm__(".weak " symbol "\n\t{movq " symbol "@GOTPCREL(%%rip), %0|" \
            "mov %0, qword ptr [rip + " symbol "@GOTPCREL]}"            \
            : "=r"(out))
#elif defined(__linux__) && defined(__aarch64__)
#define MEMPOOL_FIND_(symbol, out)                             \
    __asm__(".weak " symbol "\n\tadrp %0, :got:" symbol "\n\t" \
            "ldr %0, [%0, :got_lo12:" symbol "]"               \
            : "=r"(out))
#else
#define MEMPOOL_FIND_(symbol, out) ((out) = NULL)
#endif

static inline const struct mempool_api *mempool_api_(void)
{
    const struct mempool_api *api;
    const int *loaded_late;
    MEMPOOL_FIND_("mempool_api_v1", api);
    MEMPOOL_FIND_("mempool_loaded_late", loaded_late);
    return loaded_late && *loaded_late ? NULL : api;
}

/* Whether the library is preloaded. One that was loaded by dlopen sees nothing, and doesn't count.
 */
static inline int mempool_is_loaded(void)
{
    return mempool_api_() != NULL;
}

/* Until the matching pop, this thread's allocations carry the name, which is copied. Scopes nest.
 */
static inline void mempool_scope_push(const char *name)
{
    if (mempool_is_loaded())
        mempool_api_()->scope_push(name);
}

static inline void mempool_scope_pop(void)
{
    if (mempool_is_loaded())
        mempool_api_()->scope_pop();
}

/* Marks the end of a step: a batch, a request, a frame. */
static inline void mempool_step(void)
{
    if (mempool_is_loaded())
        mempool_api_()->step();
}

/* Resume and pause the trace. The totals stay right across a pause. */
static inline void mempool_start(void)
{
    if (mempool_is_loaded())
        mempool_api_()->start();
}

static inline void mempool_stop(void)
{
    if (mempool_is_loaded())
        mempool_api_()->stop();
}

/* Gives every cached block back to the driver. Waits for the device, as cudaFree does. */
static inline void mempool_trim(void)
{
    if (mempool_is_loaded())
        mempool_api_()->trim();
}

/* Returns 0, and gives zeros, without the library, with the trace off or before CUDA is first used.
 */
static inline int mempool_get_totals(int device, struct mempool_totals *totals)
{
    const struct mempool_totals zeros = {0, 0, 0, 0, 0, 0};
    *totals = zeros;
    return mempool_is_loaded() && mempool_api_()->totals(device, totals);
}

static inline const struct mempool_pause_api *mempool_pause_api_(void)
{
    const struct mempool_pause_api *api;
    MEMPOOL_FIND_("mempool_pause_api_v1", api);
    return mempool_is_loaded() ? api : NULL;
}

/* Moves the process's GPU memory to the host, as `mempool pause` does, and returns an enum
 * mempool_pause_result. Other threads then wait in their CUDA calls. This one should make none
 * before mempool_resume. With `keep_context`, only the arena moves. */
static inline int mempool_pause(int keep_context)
{
    return mempool_pause_api_() ? mempool_pause_api_()->pause(keep_context)
                                : (int)MEMPOOL_NOTHING_TO_PAUSE;
}

/* Returns 0 if the process stays paused, as when the GPU is full; stderr says why. */
static inline int mempool_resume(void)
{
    return !mempool_pause_api_() || mempool_pause_api_()->resume();
}

#ifdef __cplusplus
}

namespace mempool
{
/* A scope for as long as the object lives: `mempool::scope encoder("encoder");` */
struct scope {
    explicit scope(const char *name)
    {
        mempool_scope_push(name);
    }
    ~scope()
    {
        mempool_scope_pop();
    }
    scope(const scope &) = delete;
    scope &operator=(const scope &) = delete;
};
} // namespace mempool
#endif

#endif
