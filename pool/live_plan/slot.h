/* Finds what lies at a slot's address now. Each slot remembers the block below it, so in a step
 * that goes as planned this takes a few hops. Under the pool's lock. For pool/ alone. */
#pragma once

#include "pool/arena/arena.h"
#include "pool/live_plan/step_plan.h"

/* The span that has the slot's first byte. */
struct span *slot_find_span(struct arena *arena, const struct slot *slot);

/* The first gap under the slot, or else the free span that has it all. NULL if any of it is live.
 */
struct span *slot_gap_or_span(struct arena *arena, const struct slot *slot);

/* The slot has been handed out as `taken`, after `serial` other allocations. */
void slot_note_taken(const struct step_plan *plan, struct slot *slot, struct span *taken,
                     uint64_t serial);
