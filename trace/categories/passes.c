#include "trace/categories/passes.h"

static void begin_round(struct passes *passes)
{
    passes->round++;
    passes->round_tick = passes->tick;
}

static void end_backward(struct passes *passes)
{
    if (passes->in_backward)
        passes->ended_tick = passes->tick;
    passes->in_backward = false;
}

static void note_backward(struct passes *passes, uint32_t tid)
{
    if (!passes->in_backward && passes->backward_round > passes->round)
        begin_round(passes);
    passes->in_backward = true;
    passes->in_forward = false;
    passes->autograd_tid = tid;
    passes->backward_round = passes->round + 1;
}

/* Another thread may load the next batch at any time, which says nothing of the passes. */
static void note_loop(struct passes *passes, uint32_t tid)
{
    if (passes->in_backward && tid != passes->caller_tid)
        return;
    end_backward(passes);
    passes->in_forward &= tid != passes->caller_tid;
    if (passes->round == 0 || passes->ended_tick >= passes->round_tick)
        passes->caller_tid = tid;
}

void passes_note_alloc(struct passes *passes, enum maker maker, uint32_t tid)
{
    switch (maker) {
    case MAKER_BACKWARD:
        note_backward(passes, tid);
        break;
    case MAKER_FORWARD:
    case MAKER_OPTIMIZER:
        end_backward(passes);
        if (maker == MAKER_FORWARD && !passes->in_forward)
            begin_round(passes);
        passes->in_forward = maker == MAKER_FORWARD;
        passes->forward_tick = passes->in_forward ? passes->tick + 1 : passes->forward_tick;
        passes->caller_tid = tid;
        break;
    case MAKER_LOOP:
    case MAKER_MODEL:
    case MAKER_STATE:
        note_loop(passes, tid);
        break;
    default:
        break;
    }
    passes->tick++;
}

bool passes_note_free(struct passes *passes, uint32_t tid)
{
    if (passes_share_a_thread(passes))
        return passes->in_backward;
    if (tid == passes->caller_tid)
        end_backward(passes);
    return passes->backward_round && tid == passes->autograd_tid;
}
