/* Finds the step that a program repeats, from its allocations alone, in bounded memory:
 *
 *     watch:   repeat_alloc and repeat_free, for a few steps or a whole trace
 *     settle:  repeat_settle picks one allocation that comes once a step, where memory is lowest
 *     follow:  from then on, repeat_alloc is true at the first allocation of each step
 *
 * Sizes and the lengths of inner loops may vary from step to step. One thread at a time. */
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
    uint64_t steps;           /* begun so far */
    uint64_t allocs_per_step; /* the mean */
    uint64_t unseen;          /* of those steps, how many began in another way, as the first may */
};

/* NULL if the host is out of memory. */
struct repeat *repeat_create(void);
void repeat_destroy(struct repeat *repeat);

/* Whether a step begins with this allocation; always false until settled. */
bool repeat_alloc(struct repeat *repeat, const struct repeat_alloc *alloc);

/* `age` is how many allocations came after the block's own. */
void repeat_free(struct repeat *repeat, uint64_t age);

/* False if nothing has repeated three times yet; watching then goes on. Its cost is bounded, at
 * about a millisecond. To learn afresh after the program has changed, make a new detector. */
bool repeat_settle(struct repeat *repeat, struct repeat_found *found);

/* For following the same sequence again from its start. */
void repeat_rewind(struct repeat *repeat);
