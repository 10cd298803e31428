/* Records a job's allocations until they repeat, and then has their step planned, on another thread
 * if the backend offers one. Private to pool/live_plan/, under the pool's lock. */
#pragma once

#include "pool/arena/arena.h"
#include "pool/live_plan/step_plan.h"

struct learner;

/* It records at least `min_allocs` before it plans. NULL if the host is out of memory. */
struct learner *learner_create(uint64_t min_allocs);

/* Doesn't wait for a plan that is being made. */
void learner_destroy(struct learner *learner);

void learner_note_alloc(struct learner *learner, uint64_t bytes, uint64_t live_bytes);

/* `lifetime` counts the allocations since the block's, that one included. */
void learner_note_free(struct learner *learner, uint64_t lifetime);

/* A finished plan, which the caller then owns, or NULL. `*observed` is its history's length. */
struct step_plan *learner_take_plan(struct learner *learner, uint64_t *observed);

/* Starts planning if a try is due. `serial` counts the arena's allocations. May drop the lock,
 * after which `learner` may have been destroyed. */
void learner_try(struct learner *learner, const struct arena *arena, uint64_t serial);
