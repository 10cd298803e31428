/* A memory pool: decides where each block goes. A pool serves one context and one kind of memory,
 * and gets that memory through a backend: the driver, a replay or a test.
 *
 * Threads: the caller holds one lock around every call on pools that share a budget. The backend
 * may drop that lock inside `acquire`, `release`, `free_bytes`, `drain`, `pause` and
 * `start_thread`, and unless there is a plan, inside `reserve`, `map`, `unmap` and `finished`. The
 * pool is consistent, and open to other calls, whenever it calls those. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/options.h"

/* Any other status is the backend's own, and is passed through. These two are also the driver's. */
enum { POOL_OK = 0, POOL_NO_MEMORY = 2 };

struct range {
    uint64_t addr;
    uint64_t bytes;
};

struct pool_backend {
    /* One whole allocation of `size` bytes. POOL_NO_MEMORY past the device's end or the limit. */
    int (*acquire)(void *user, uint64_t size, uint64_t *addr);
    /* cuMemFree waits for the device, so the pool calls this only where the program waits or would
     * fail. */
    void (*release)(void *user, uint64_t addr, uint64_t size);
    /* Orders all later device work behind all earlier work, without blocking the host. */
    int (*barrier)(void *user);
    /* What the device has free. Costs microseconds, and at times milliseconds, so the pool asks
     * rarely, and more rarely the longer it took. NULL for pinned. */
    uint64_t (*free_bytes)(void *user, uint64_t *took_ns);

    /* The arena uses the rest in place of `acquire` and `release`. Addresses and sizes are
     * multiples of 2 MiB. Only `drain` waits. The backend undoes what is left when the pool goes.
     */
    int (*reserve)(void *user, uint64_t size, uint64_t *addr); /* addresses, with no memory */
    int (*map)(void *user, uint64_t addr, uint64_t size);      /* fails as `acquire` does */
    int (*unmap)(void *user, uint64_t addr, uint64_t size);    /* what one `map` mapped; may fail */
    /* Records that the device work so far belongs to `epoch`, which never decreases. Returns the
     * highest epoch whose work is known to have ended; 0 if none. */
    uint64_t (*finished)(void *user, uint64_t epoch);
    /* Waits for all the work that could touch what has been freed so far. */
    int (*drain)(void *user);

    /* Starts `run` on another thread, or returns false. If NULL, plans are made in the call. */
    bool (*start_thread)(void *user, void (*run)(void *argument), void *argument);

    /* Lets another thread's `map` or `unmap` go on for a moment. False if it never will. */
    bool (*pause)(void *user);
    /* For pool_defragment. Replaces a chunk by one for each of the `kept` parts, which keep their
     * contents. On failure nothing has changed. */
    int (*split)(void *user, struct range chunk, const struct range *kept, size_t count);
};

/* MEMPOOL_IDLE is measured in this many periods. */
enum { POOL_PERIODS = 4 };

struct pool_period {
    uint64_t first_live_bytes;
    uint64_t peak_bytes; /* live, after an allocation; 0 if the period had none */
};

/* Shared by the pools of one device, or by all pinned pools. The caller owns it and sets the first
 * two fields; the pools keep the rest. */
struct pool_budget {
    uint64_t capacity_bytes;   /* of the device; 0 for pinned memory */
    uint64_t max_cached_bytes; /* or OPTION_UNLIMITED */
    uint64_t live_bytes;
    uint64_t peak_live_bytes;
    uint64_t slack_bytes;  /* what live blocks take beyond what the driver would have given them */
    uint64_t cached_bytes; /* held and not live; see pool_stranded_bytes */
    struct pool_period periods[POOL_PERIODS + 1]; /* the unfinished one first */
    uint64_t period_start_ns;
};

/* A live block. The pool owns it, from pool_alloc until pool_free or pool_detach. */
struct block {
    uint64_t addr;
    uint64_t size;    /* asked for */
    uint64_t bytes;   /* set aside for it; at least `size` */
    uint32_t stack;   /* the caller's: its stack for router_note_free, or 0 */
    bool hit : 1;     /* served without asking the backend for memory */
    bool one_off : 1; /* not worth keeping once it is freed */
    bool planned : 1; /* at the address that a plan gave it */
    /* For IPC on the arena. The caller sets the first, and sets `imported` while another process
     * maps the block. pool_free then only notes the free, and pool_end_import completes it. */
    bool exported : 1, imported : 1, freed : 1;
};

struct pool;

/* NULL if the host is out of memory. `options->pool` is not POOL_OFF. POOL_AUTO gives the arena
 * that route.h sends churning requests to. In place of an arena, pinned memory gets `fine`. */
struct pool *pool_create(const struct options *options, struct pool_budget *budget,
                         const struct pool_backend *backend, void *user);

/* Forgets every block without calling the backend: their memory died with its context. */
void pool_destroy(struct pool *pool);

/* `size` is not 0. When the backend has no memory, asks for the exact size, and then releases the
 * cache and asks once more. */
int pool_alloc(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out);

/* For a block that may last: `fine` gives it no more than cuMemAlloc would. */
int pool_alloc_exact(struct pool *pool, uint64_t size, uint64_t now_ns, struct block **out);

/* `idle` says that no device work can still touch the block. If it is false, the pool calls
 * `barrier` before it hands the block out again. May release memory. */
void pool_free(struct pool *pool, struct block *block, bool idle, uint64_t now_ns);

/* The block's allocation, of `block->bytes`, leaves the pool and becomes the caller's. Not for
 * the arena, whose blocks are no allocations of their own. */
void pool_detach(struct pool *pool, struct block *block);

/* Releases what is too old or too much. For places where the program has just waited anyway. */
void pool_decay(struct pool *pool, uint64_t now_ns);

/* Releases everything cached, and returns how many bytes that was. */
uint64_t pool_trim(struct pool *pool);

/* Clears `block->imported`, and frees the block if pool_free had to hold it back. */
void pool_end_import(struct pool *pool, struct block *block, uint64_t now_ns);

/* How much to pool_shrink by now, because it has gone unused for MEMPOOL_IDLE. The answer may be
 * only the oldest part. Ask several times in each MEMPOOL_IDLE. */
uint64_t pool_idle_bytes(struct pool *pool, uint64_t now_ns);

/* Releases at least `goal_bytes` if it can, oldest first, and returns how many bytes went. It waits
 * for the device only if pool_shrink_waits says so. */
uint64_t pool_shrink(struct pool *pool, uint64_t goal_bytes);
bool pool_shrink_waits(const struct pool *pool);

/* The cached bytes that trimming can't give back, since they share a chunk with a live block. */
uint64_t pool_stranded_bytes(struct pool *pool);

/* The part of those that `auto`'s arena can give back all the same, by copying the live pages of a
 * chunk to smaller chunks at the same addresses. pool_defragment does that, and returns how many
 * bytes went. No device work may run, or start, during it. */
uint64_t pool_fragmented_bytes(struct pool *pool);
uint64_t pool_defragment(struct pool *pool);

/* NULL if every invariant holds, else the one that doesn't. */
const char *pool_check(const struct pool *pool);

/* What the driver takes from the device for an allocation of `size` bytes. */
uint64_t driver_rounded(uint64_t size);
