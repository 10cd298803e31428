/* Finds the arena's span at a slot, the address that a plan gives one of the step's allocations.
 * Each slot caches the block below it, so in a step that goes as planned this takes a few hops.
 * Private to pool/live_plan/, under the pool's lock. */
#pragma once

#include "pool/arena/arena.h"
#include "pool/live_plan/step_plan.h"

/* The span that contains the slot's first byte. */
struct span *slot_find_span(struct arena *arena, const struct step_plan *plan,
                            const struct slot *slot);

/* The first unmapped span under the slot, or else the free one. NULL if any of it is live. */
struct span *slot_gap_or_span(struct arena *arena, const struct step_plan *plan,
                              const struct slot *slot);

/* Updates the slot's cache once `taken` is allocated there. `serial` counts earlier allocations. */
void slot_note_taken(struct step_plan *plan, struct slot *slot, struct span *taken,
                     uint64_t serial);
