/* Detects the step that a program repeats, from its allocations alone and in bounded memory. Sizes
 * and the lengths of inner loops may vary from step to step; period.h finds exact repeats.
 *
 * Call repeat_alloc and repeat_free for a few steps, or a whole trace. repeat_pick_anchor then
 * picks an anchor: an allocation that comes once a step, where live bytes are lowest. From then on,
 * repeat_alloc is true at the first allocation of each step. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct repeat;

struct repeat_alloc {
    uint64_t origin; /* the same for the same call site, such as a stack's id; 0 if unknown */
    uint64_t size;
    uint64_t live_bytes; /* just before it */
    bool backward;       /* known to be made by a backward pass */
};

struct repeat_found {
    uint64_t steps;            /* begun so far */
    uint64_t allocs_per_step;  /* the mean */
    uint64_t unanchored_steps; /* of `steps`; the first may lack the anchor */
};

/* NULL if the host is out of memory. */
struct repeat *repeat_create(void);
void repeat_destroy(struct repeat *repeat);

/* Whether a step begins with this allocation; always false until there is an anchor. */
bool repeat_alloc(struct repeat *repeat, const struct repeat_alloc *alloc);

/* `age` is how many allocations came after the block's own. */
void repeat_free(struct repeat *repeat, uint64_t age);

/* Picks the anchor, in about a millisecond at most. False if nothing has repeated three times yet;
 * call again later. After the program has changed, make a new detector. */
bool repeat_pick_anchor(struct repeat *repeat, struct repeat_found *found);

/* Call before passing the same sequence again from its start. Keeps the anchor. */
void repeat_rewind(struct repeat *repeat);
