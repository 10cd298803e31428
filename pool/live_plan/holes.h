/* Packs blocks greedily into holes: the free parts of chunks that long-lived blocks keep mapped
 * anyway. A hole is a plan_block whose offset is its address, which is never 0. Private to
 * pool/live_plan/; one thread at a time. */
#pragma once

#include "pool/planner/plan.h"

/* Each block looks at every hole, so these bound the work. */
enum { MAX_HOLES = 4096, MAX_BLOCKS_TRIED = 16384 };

struct holes {
    struct plan_block *items; /* the caller's array of MAX_HOLES */
    size_t count;
};

/* Holes that are too small, or too many, are dropped. */
void holes_add(struct holes *holes, struct plan_block hole);

/* Sets the offset of each block that it finds room for. Those live at `peak_time` choose first. */
void holes_fill(struct holes *holes, struct plan_block *blocks, size_t count, uint64_t peak_time);
