/* Walks the calling thread's native stack. Each thread has a walker of its own, which owns no
 * other memory and starts zeroed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "interpose/stacks/attribution.h"
#include "interpose/stacks/sites.h"

enum {
    WALK_MAX_FRAMES = 256, /* the innermost are kept; a PyTorch model is some 100 deep */
    WALKER_SITES = 8192,   /* twice what a training step passes through */
    MEMO_CHAINS = 512,
    MEMO_SPACE_WORDS =
        1 << 16, /* 512 KiB, for 300 stacks that are 100 deep; then all start afresh */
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

struct memo;

struct walker {
    /* The frames of the last walk, without ours. */
    uint32_t depth;
    uintptr_t frames[WALK_MAX_FRAMES];
    struct role roles[WALK_MAX_FRAMES];

    /* Past walks, newest first in each chain. */
    const struct memo *chains[MEMO_CHAINS];
    size_t memo_words_used;
    uintptr_t memo_space[MEMO_SPACE_WORDS];

    uint32_t site_count;
    struct walker_site {
        uintptr_t return_address;
        struct code_site site;
    } sites[WALKER_SITES];
};

/* Several times sooner for a stack that the thread has had before. Leaves `frames` undefined. */
struct walk walk_or_recall(struct walker *walker, const struct walk_start *start,
                           enum walk_reach reach, enum request_kind request);

/* Fills `frames`. */
void walk_list_frames(struct walker *walker, const struct walk_start *start);
