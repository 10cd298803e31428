/* What the memory of a PyTorch program is for. Plain data; any thread may call. */
#pragma once

#include "trace/ledger/ledger.h"

enum category {
    CATEGORY_PARAMETERS, /* buffers included */
    CATEGORY_GRADIENTS,
    CATEGORY_OPTIMIZER_STATE,
    CATEGORY_ACTIVATIONS, /* made in the forward pass and kept for the backward pass */
    CATEGORY_KV_CACHE,
    CATEGORY_WORKSPACE, /* of libraries, and buffers for communication */
    CATEGORY_TEMPORARIES,
    CATEGORY_OTHER, /* can't be told */
    CATEGORIES
};

extern const char *const category_keys[CATEGORIES];   /* for JSON: "optimizer_state" */
extern const char *const category_titles[CATEGORIES]; /* for people: "optimizer state" */

/* What an account has in use at one moment. */
struct category_split {
    struct amount of[CATEGORIES];
    uint64_t rounding_bytes; /* of CATEGORY_OTHER: in tensors' blocks, but not asked for */
    bool is_estimate; /* it comes after a summary, so each stack has its most usual category */
};

static inline uint64_t split_total(const struct category_split *split)
{
    uint64_t bytes = 0;
    for (enum category category = 0; category < CATEGORIES; category++)
        bytes += split->of[category].bytes;
    return bytes;
}

/* Whether only a model has such blocks: parameters, gradients, state, activations or a cache. */
static inline bool category_is_of_model(enum category category)
{
    return category <= CATEGORY_KV_CACHE;
}

static inline bool split_has_model(const struct category_split *split)
{
    for (enum category each = 0; category_is_of_model(each); each++)
        if (split->of[each].bytes)
            return true;
    return false;
}

/* Adds `blocks`, of whose bytes `rounding` weren't asked for. Both wrap around to subtract. */
static inline void split_add(struct category_split *split, enum category category,
                             struct amount blocks, uint64_t rounding)
{
    amount_add(&split->of[category], (struct amount){blocks.bytes - rounding, blocks.count});
    split->of[CATEGORY_OTHER].bytes += rounding;
    split->rounding_bytes += rounding;
}
