/* Unwinds the calling thread's native stack, and caches the results. Each thread has its own
 * walker, which starts zeroed and owns no other memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "interpose/stacks/attribution.h"
#include "interpose/stacks/pc_cache.h"

enum {
    WALK_MAX_FRAMES = 256, /* the innermost are kept; a PyTorch model is some 100 deep */
    WALKER_PCS = 8192,     /* twice what a training step passes through */
    CACHE_CHAINS = 2048,
    CACHE_WORDS = 1 << 16, /* 512 KiB: 300 stacks of 100 frames; cleared when full */
};

struct walk_start {
    uintptr_t pc, sp, fp;
};

/* The caller's frame must outlive the walks that start here. */
static inline __attribute__((always_inline)) void walk_start_here(struct walk_start *start)
{
#if defined(__x86_64__)
    __asm__ volatile("mov %%rbp, %2\n mov %%rsp, %1\n lea 0(%%rip), %0"
                     : "=a"(start->pc), "=c"(start->sp), "=d"(start->fp));
#else
    __asm__ volatile("mov %2, x29\n mov %1, sp\n adr %0, ."
                     : "=r"(start->pc), "=r"(start->sp), "=r"(start->fp));
#endif
}

enum walk_reach { WALK_TO_PYTHON, WALK_WHOLE };

struct walk {
    uint64_t hash; /* of the return addresses */
    struct attribution attribution;
};

struct cached_walk;

struct walker {
    /* The frames of the last walk, without ours. */
    uint32_t depth;
    uintptr_t frames[WALK_MAX_FRAMES];
    struct role roles[WALK_MAX_FRAMES];

    /* Cached walks, in hash chains with the newest first. */
    const struct cached_walk *chains[CACHE_CHAINS];
    size_t cache_words_used;
    uintptr_t cache[CACHE_WORDS];

    uint32_t pc_count;
    struct walker_pc {
        uintptr_t return_address;
        struct pc_info site;
    } pcs[WALKER_PCS];
};

/* Unwinds the caller's stack, or returns the cached result. Leaves `frames` undefined. */
struct walk walk_or_recall(struct walker *walker, const struct walk_start *start,
                           enum walk_reach reach, enum request_kind request);

/* Unwinds the whole stack into `frames`, without the cache. */
void walk_list_frames(struct walker *walker, const struct walk_start *start);
