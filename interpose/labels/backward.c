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
    ENOUGH_MISSES = 1000,
};

static _Atomic(_Atomic uint64_t *) rings[RINGS];
static atomic_bool has_noted, has_matched;
static THREAD_LOCAL uint32_t running_module;

static uint64_t tag_of(uint64_t sequence_number, uint64_t thread)
{
    uint64_t tag = sequence_number / RING_NODES << THREAD_BITS | thread % (1 << THREAD_BITS);
    return tag << MODULE_BITS;
}

void backward_note_node(uint64_t sequence_number, uint64_t thread, uint32_t module)
{
    _Atomic uint64_t *ring = rings[thread % RINGS];
    if (UNLIKELY(!ring)) {
        _Atomic uint64_t *fresh = module ? calloc(RING_NODES, sizeof *ring) : NULL;
        if (!fresh)
            return;
        if (atomic_compare_exchange_strong(&rings[thread % RINGS], &ring, fresh))
            ring = fresh;
        else
            free((void *)fresh);
        has_noted = true;
    }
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
    if (!has_noted || node->sequence_number == TORCH_NO_SEQUENCE_NUMBER)
        return;
    _Atomic uint64_t *ring = rings[node->thread % RINGS];
    uint64_t entry = ring ? ring[node->sequence_number % RING_NODES] : 0;
    uint64_t module = entry ^ tag_of(node->sequence_number, node->thread);
    bool matches = entry && module < 1 << MODULE_BITS;
    running_module = matches ? module : 0;
    if (!matches)
        count_miss();
    else if (UNLIKELY(!has_matched))
        has_matched = true;
}

uint32_t backward_module(void)
{
    return running_module;
}

void backward_atfork_child(void)
{
    for (int i = 0; i < RINGS; i++)
        rings[i] = NULL;
    has_noted = false;
    running_module = 0;
}
