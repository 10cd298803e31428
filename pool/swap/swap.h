/* The pool behind MEMPOOL_SWAP: an arena that offloads to host memory by paging. Its virtual
 * addresses are divided into *pages* of one size. Each page in use is mapped to a *frame* of
 * physical memory, on the device or on the host, where kernels access it zero-copy. A *move* copies
 * a page to a frame in the other location and remaps it: an eviction or a fetch. docs/swapping.md
 * says why that can't corrupt data.
 *
 * The pool is used through pool.h, and owns its frames. The caller holds the pool's lock; unlike
 * other pools' backends, this one never drops it. */
#pragma once

#include <stddef.h>

#include "pool/pool.h"

/* Smaller blocks are never evicted, so their uses aren't tracked. */
#define SWAP_MIN_BYTES (UINT64_C(1) << 20)

enum location { ON_DEVICE, ON_HOST, LOCATIONS };

/* One page of physical memory. The pool sets `location`, and the backend the next two fields. */
struct frame {
    enum location location;
    uint64_t handle;
    uint64_t alias; /* a second mapping, which only our copies use */
    struct frame *next_spare;
};

/* A copy of a page between frames. Only `bytes` from `offset` on are live. */
struct move {
    uint64_t addr, offset, bytes;
    const struct frame *from, *to;
    bool background; /* the program's kernels keep running meanwhile */
};

/* The cost of one page on the link between host and device (PCIe or NVLink). */
struct swap_link {
    uint64_t copy_ns; /* one way; not 0 */
    uint64_t host_map_ns;
};

/* Calls that return false have changed nothing. */
struct swap_backend {
    int (*reserve)(void *user, uint64_t size, uint64_t *addr);
    int (*barrier)(void *user); /* as in struct pool_backend */
    /* How much more device memory MEMPOOL_LIMIT and MEMPOOL_RESERVE allow. */
    uint64_t (*available_bytes)(void *user);
    struct swap_link (*link)(void *user); /* the best estimate so far */
    uint64_t (*now_ns)(void *user);

    bool (*create)(void *user, struct frame *frame);
    void (*destroy)(void *user, const struct frame *frame);
    bool (*map)(void *user, uint64_t addr, const struct frame *frame, bool writable);
    bool (*unmap)(void *user, uint64_t addr, const struct frame *frame);

    bool (*copy)(void *user, const struct move *move); /* asynchronous */
    /* Records an event after all the program's work and every copy so far, and holds new work back
     * until the call into the pool returns. This and `wait_event` fail if the device can't be
     * synchronised now, as during a graph capture. */
    bool (*record_event)(void *user);
    bool (*wait_event)(void *user);                     /* the latest one */
    void (*moved)(void *user, const struct move *move); /* the page now has its new frame */
};

struct swap_config {
    uint64_t page_bytes; /* from swap_page_bytes */
    uint64_t host_bytes; /* the cap on host frames */
};

/* The signatures of ops that aren't work on the device. A call to NCCL is submitted with the
 * buffers that it is given, which escape to memory; it is never timed. */
enum { SWAP_SIGNATURE_ALLOC = 1, SWAP_SIGNATURE_FREE, SWAP_SIGNATURE_NCCL };

/* A kernel launch, memcpy or memset that the program is about to submit. */
struct submission {
    uint64_t signature;    /* the same for the same kernel or call */
    uint64_t host_ns;      /* the program's host time since its previous submission */
    const uint64_t *addrs; /* its arguments that may be addresses */
    size_t count;
    bool opaque; /* it may access any memory, as a graph does */
};

/* Ways in which a block's address escapes, so that later accesses to it can't be seen. */
enum escape {
    ESCAPED_TO_MEMORY = 1, /* uploaded, or given to NCCL: the block moves only on demand */
    ESCAPED_TO_GRAPH = 2,  /* captured in a graph: the block stays resident */
};

struct swap_status {
    uint64_t host_bytes;      /* live bytes that aren't resident */
    uint64_t zero_copy_bytes; /* so far, counting each page once a step */
    bool profiling;           /* the latest op is being profiled */
    bool profiling_begins;    /* and nothing of that step has been timed yet */
    bool steady;              /* the program has followed a known step for a whole step */
    uint64_t profiles;        /* how many steps have begun to be profiled */
    uint64_t length;          /* of the latest of those, in ops; 0 if it was given up */
    uint64_t position, host_ns, device_ns; /* of the latest op, if it is in that step */
};

/* The page size for a device, or a limit, of `capacity_bytes`. */
uint64_t swap_page_bytes(uint64_t capacity_bytes);

/* NULL if the host is out of memory. `options->swap` is not SWAP_OFF. */
struct pool *swap_create(const struct options *options, struct pool_budget *budget,
                         const struct swap_config *config, const struct swap_backend *backend,
                         void *user);

/* The rest is for SWAP_AUTO. Call this before each submission: it makes all the blocks that the
 * submission references writable. If it returns true, run the submission alone on the device, and
 * pass its duration to swap_note_duration. */
bool swap_submit(struct pool *pool, const struct submission *submission);

void swap_note_duration(struct pool *pool, uint64_t device_ns);

/* Call before the submission through which the address escapes. */
void swap_note_escape(struct pool *pool, uint64_t addr, enum escape escape);

/* For a program whose kernels write through pointers that we can't see. The next submission makes
 * all pages writable. False if that had been asked for before. */
bool swap_disable_background(struct pool *pool);

/* Releases `bytes` of device memory to the driver, evicting pages if it must and can. */
void swap_reclaim(struct pool *pool, uint64_t bytes);

/* The start of the block of SWAP_MIN_BYTES or more that has `addr` in it, or 0. */
uint64_t swap_block_at(const struct pool *pool, uint64_t addr);

struct swap_status swap_status(const struct pool *pool);
