/* The rules that give a block its category, and the state that labeller.c keeps for them. Private
 * to this folder. */
#pragma once

#include "trace/categories/category.h"
#include "trace/categories/passes.h"

/* About one layer's allocations: what is no older than this is still being worked on. */
enum { RECENT_TICKS = 64 };

#define UNDECIDED CATEGORIES

struct logged_block {
    uint64_t bytes; /* what was asked for */
    uint64_t tick, round;
    uint32_t site, rounding;
};

/* The state of an account when its lifetimes were cut short: by a failure, or the trace's end. */
struct cut {
    struct passes passes;
    bool is_recorded; /* its forward pass was keeping tensors for a backward pass */
};

struct account_state {
    struct passes passes;
    struct cut failure;      /* valid if its tick isn't 0 */
    struct addr_map sizes;   /* of parameters, by size_class */
    uint64_t kept;           /* live blocks of this round's forward pass */
    uint64_t kept_round;     /* that round */
    bool has_released;       /* a backward pass has freed something that a forward pass made */
    uint64_t gradient_bytes; /* of all so far */
    uint64_t bucket_bytes;   /* of all so far */
    uint64_t all_ticks;      /* of the whole trace; 0 in a running process */
    bool has_state;          /* an optimizer's set-up was seen */
};

/* What became of a site's blocks. */
struct fates {
    uint64_t longest_ticks[CATEGORIES];
    double weight[CATEGORIES]; /* bytes times ticks */
    uint64_t last_bytes;
    uint64_t rises; /* in the size of its blocks, since the last fall */
    uint64_t live;
};

struct site_state {
    struct fates fates;
    uint32_t account;
    uint8_t maker; /* enum maker */
    bool has_buckets;
};

struct labeller {
    struct site_state *sites;
    struct account_state *accounts;
    uint32_t site_count, site_capacity, account_count, account_capacity;
    struct addr_map live;      /* of struct logged_block, by site and serial */
    struct addr_map functions; /* for maker_of_site */
    uint32_t last_function;    /* in the catalog, when the makers were last checked */
    bool lost_blocks;
};

static inline struct account_state *state_of(const struct labeller *labeller, uint32_t site)
{
    return &labeller->accounts[labeller->sites[site].account];
}

/* PyTorch rounds every size up to 512 B, and not every trace says by how much. */
static inline uint64_t size_class(const struct logged_block *block)
{
    return round_up(block->bytes, 512);
}

struct cut cut_now(const struct account_state *state);

/* What the maker alone says. */
enum category by_maker(enum maker maker);

/* For a block that the program freed in its ordinary course. */
enum category by_lifetime(const struct labeller *labeller, const struct logged_block *block);

/* The heaviest category of the site's earlier blocks that got as old. */
enum category by_precedent(const struct fates *fates, uint64_t age);

/* For a block whose lifetime isn't known: the trace ended first, or it was live at a failure, or it
 * was freed after the last allocation, perhaps only because the program exited. */
enum category without_lifetime(const struct labeller *labeller, const struct logged_block *block,
                               bool was_freed, bool is_cut_short);
