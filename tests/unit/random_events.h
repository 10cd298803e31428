/* Seeded events, for the tests of the ledger and of the trace's text. */
#pragma once

#include <stdlib.h>

#include "base/macros.h"
#include "trace/event.h"

enum { SEEDS = 20, EVENTS = 2000, SLOTS = 96, STACKS = 12, LABELS = 3, DEVICES = 2 };

/* A program that does everything a trace can say, at random. */
struct program {
    unsigned short seed[3];
    uint64_t t_ns;
    struct event slots[SLOTS]; /* what began there; size 0 if it is free */
};

static inline uint64_t below(struct program *program, uint64_t limit)
{
    return (uint64_t)nrand48(program->seed) % limit;
}

static inline struct event random_details(struct program *program)
{
    return (struct event){
        .size = 1 + (below(program, 1000) << below(program, 30)),
        .block = below(program, 2) << 30,
        .stream = below(program, 2) << 46,
        .dur_ns = below(program, 5000),
        .wait_ns = below(program, 3),
        .tid = below(program, 1 << 22),
        .stack = below(program, STACKS),
        .scope = below(program, 2),
        .device = below(program, DEVICES),
        .owner = below(program, 3),
        .flags = below(program, 4) | (below(program, 8) ? 0 : below(program, 64)),
    };
}

static inline struct event block_event(struct program *program, struct event event)
{
    size_t index = below(program, SLOTS);
    struct event *slot = &program->slots[index];
    if (slot->size) {
        event = (struct event){.kind = slot->kind + 1,
                               .addr = slot->addr,
                               .device = slot->device,
                               .memory = slot->memory,
                               .via = slot->via,
                               .dur_ns = event.dur_ns,
                               .stack = event.stack};
        slot->size = 0;
        return event;
    }
    event.kind = (uint8_t[]){EVENT_ACQUIRE, EVENT_ALLOC, EVENT_TENSOR_ALLOC}[below(program, 3)];
    event.label = event.kind == EVENT_TENSOR_ALLOC ? index % LABELS : 0;
    event.via = index % 2 ? VIA_VMM : VIA_MALLOC; /* a handle and an address that are equal */
    event.addr = UINT64_C(0x7f0000000000) + index / 2 * 512;
    if (below(program, 5) == 0) {
        event.memory = MEMORY_PINNED;
        event.device = NO_DEVICE;
    }
    return *slot = event;
}

static inline struct event next_event(struct program *program)
{
    static const uint8_t others[] = {EVENT_OOM,     EVENT_CONTEXT, EVENT_CONTEXT_END, EVENT_CODE,
                                     EVENT_USAGE,   EVENT_MAP,     EVENT_STEP,        EVENT_MISSED,
                                     EVENT_ACQUIRE, EVENT_RELEASE, EVENT_CODE_FREE};
    struct event event = random_details(program);
    if (below(program, 8)) {
        event = block_event(program, event);
    } else {
        event.kind = others[below(program, COUNT_OF(others))];
        event.via = event.kind <= EVENT_RELEASE ? VIA_POOL : VIA_MALLOC;
        if (event.kind == EVENT_CODE || event.kind == EVENT_CODE_FREE)
            event.via = VIA_MODULE + below(program, VIA_REMAINDER - VIA_MODULE);
        event.addr = event.kind <= EVENT_RELEASE ? 0 : below(program, 3);
    }
    event.t_ns = program->t_ns += below(program, 1000) << below(program, 24);
    return event;
}
