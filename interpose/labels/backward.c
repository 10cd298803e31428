#include "interpose/labels/backward.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/macros.h"
#include "trace/record/notice.h"

enum {
    RING_NODES = 1 << 17, /* a longer graph loses the modules of its first nodes */
    RINGS = 8,            /* each thread numbers its own nodes */
    /* An entry is the rest of the sequence number, then the thread, then the module. */
    MODULE_BITS = 20,
    THREAD_BITS = 20,
    ENOUGH_MISSES = 100,
};

static _Atomic(_Atomic uint64_t *) rings[RINGS];
static atomic_bool has_noted, has_matched;
static THREAD_LOCAL struct {
    uint64_t sequence_number, thread;
} running; /* the node that this thread ran last */

static uint64_t tag_of(uint64_t sequence_number, uint64_t thread)
{
    uint64_t tag = sequence_number / RING_NODES << THREAD_BITS | thread % (1 << THREAD_BITS);
    return tag << MODULE_BITS;
}

static NOINLINE _Atomic uint64_t *open_ring(uint64_t thread)
{
    _Atomic uint64_t *ring = NULL, *fresh = calloc(RING_NODES, sizeof *ring);
    if (!fresh)
        return NULL;
    if (atomic_compare_exchange_strong(&rings[thread % RINGS], &ring, fresh))
        ring = fresh;
    else
        free((void *)fresh);
    has_noted = true;
    return ring;
}

void backward_note_node(uint64_t sequence_number, uint64_t thread, uint32_t module)
{
    _Atomic uint64_t *ring = rings[thread % RINGS];
    if (LIKELY(ring) || (module && (ring = open_ring(thread))))
        atomic_store_explicit(&ring[sequence_number % RING_NODES],
                              tag_of(sequence_number, thread) | module, memory_order_relaxed);
}

/* Under another layout no tag matches, so the modules are lost but never wrong. */
static void count_miss(void)
{
    static _Atomic uint64_t misses;
    if (!has_matched && ++misses == ENOUGH_MISSES)
        notice("backward_modules", "tensors of the backward pass get no nn.Module paths: mempool "
                                   "doesn't know the autograd nodes of this version of PyTorch");
}

/* AccumulateGrad has no number. It runs right after the node that made its gradient. */
void backward_note_run(const struct torch_node_fields *node)
{
    if (node->sequence_number != TORCH_NO_SEQUENCE_NUMBER) {
        running.sequence_number = node->sequence_number;
        running.thread = node->thread;
    }
}

uint32_t backward_module(void)
{
    if (!has_noted)
        return 0;
    _Atomic uint64_t *ring = rings[running.thread % RINGS];
    uint64_t entry = ring ? ring[running.sequence_number % RING_NODES] : 0;
    uint64_t module = entry ^ tag_of(running.sequence_number, running.thread);
    if (!entry || module >= 1 << MODULE_BITS) {
        count_miss();
        return 0;
    }
    if (UNLIKELY(!has_matched))
        has_matched = true;
    return module;
}

void backward_atfork_child(void)
{
    for (int i = 0; i < RINGS; i++)
        rings[i] = NULL;
    has_noted = false;
}
