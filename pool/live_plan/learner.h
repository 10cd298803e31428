/* Watches a job's allocations until they repeat, and has their step planned, on another thread if
 * the backend has one. Under the pool's lock. For pool/ alone. */
#pragma once

#include "pool/arena/arena.h"
#include "pool/live_plan/step_plan.h"

struct learner;

/* It watches at least `least_allocs` before it plans. NULL if the host is out of memory. */
struct learner *learner_create(uint64_t least_allocs);

/* Doesn't wait for a plan that is being made. */
void learner_destroy(struct learner *learner);

void learner_note_alloc(struct learner *learner, uint64_t bytes, uint64_t live_bytes);

/* `life` counts the allocations since the block's, that one included. */
void learner_note_free(struct learner *learner, uint64_t life);

/* A finished plan, which the caller then owns, or NULL. `*watched` is how many allocations it took.
 */
struct step_plan *learner_take_plan(struct learner *learner, uint64_t *watched);

/* Starts on a plan if it is time to try. `serial` counts the arena's allocations. May drop the
 * lock, after which `learner` may be gone. */
void learner_try(struct learner *learner, const struct arena *arena, uint64_t serial);
