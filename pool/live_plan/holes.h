/* Packs blocks greedily into holes: the free parts of chunks that long-lived blocks keep mapped
 * anyway. A hole is a plan_block whose offset is its address, which is never 0. Private to
 * pool/live_plan/; one thread at a time. */
#pragma once

#include <stdbool.h>

#include "pool/planner/plan.h"

struct holes {
    struct plan_block *items;
    size_t count;
};

/* False if the host is out of memory. */
bool holes_init(struct holes *holes);
void holes_clear(struct holes *holes);

/* Holes that are too small, or too many, are dropped. */
void holes_add(struct holes *holes, struct plan_block hole);

/* Sets the offset of each block that it finds room for. Those live at `peak_time` choose first. */
void holes_fill(struct holes *holes, struct plan_block *blocks, size_t count, uint64_t peak_time);
