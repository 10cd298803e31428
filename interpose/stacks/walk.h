/* Walks the calling thread's native stack. Each thread has a walker of its own, which holds no
 * pointers and is reset by zeroing it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "interpose/stacks/sites.h"
#include "interpose/stacks/verdict.h"

enum {
    WALK_MAX_FRAMES = 256, /* the innermost are kept; a PyTorch model is some 100 deep */
    WALKER_SITES = 8192,   /* twice what a training step passes through */
    MEMO_SETS = 16,
    MEMO_WAYS = 4, /* calls from one function share a stack pointer */
    MEMO_MAX_READS = 40,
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
    struct verdict verdict;
};

struct stack_read {
    const uintptr_t *slot;
    uintptr_t value;
};

/* A past walk, with every word of the stack that it depended on. */
struct memo {
    uintptr_t key;
    struct walk walk;
    uint32_t count;
    struct stack_read reads[MEMO_MAX_READS];
};

struct walker {
    /* The frames that `walk_stack` last found, without ours. */
    uint32_t depth;
    uintptr_t frames[WALK_MAX_FRAMES];
    struct role roles[WALK_MAX_FRAMES];

    uint32_t next_way;
    struct memo memos[MEMO_SETS][MEMO_WAYS];

    uint32_t site_count;
    struct walker_site {
        uintptr_t return_address;
        struct code_site site;
    } sites[WALKER_SITES];
};

struct walk walk_stack(struct walker *walker, const struct walk_start *start, enum walk_reach reach,
                       enum request request);

/* The same answer for a driver call, several times sooner when a shallow stack is one that the
 * thread has had before. Leaves `frames` undefined. */
struct walk walk_or_recall(struct walker *walker, const struct walk_start *start,
                           enum walk_reach reach);
