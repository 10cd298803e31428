#include "trace/categories/rules.h"

/* A step's inputs and outputs last until the next step's replace them, or a little longer if the
 * next batch is prefetched. */
enum { TEMPORARY_ROUNDS = 3 };

/* A forward pass that autograd records keeps at least one in so many of its tensors. */
enum { RECORDED_DIVISOR = 5 };

/* A tensor is being appended to, by torch.cat, once it has been remade larger so often. */
enum { APPENDING_RISES = 3 };

struct cut cut_now(const struct account_state *state)
{
    const struct passes *passes = &state->passes;
    return (struct cut){*passes, passes->in_backward || state->kept * RECORDED_DIVISOR >=
                                                            passes->tick - passes->round_tick};
}

enum category by_maker(enum maker maker)
{
    static const uint8_t fixed[] = {
        [MAKER_UNKNOWN] = CATEGORY_OTHER,    [MAKER_LIBRARY] = CATEGORY_WORKSPACE,
        [MAKER_GATHER] = CATEGORY_WORKSPACE, [MAKER_BUCKETS] = CATEGORY_WORKSPACE,
        [MAKER_MODEL] = CATEGORY_PARAMETERS, [MAKER_STATE] = CATEGORY_OPTIMIZER_STATE,
        [MAKER_CACHE] = CATEGORY_KV_CACHE};
    return maker <= MAKER_CACHE ? fixed[maker] : UNDECIDED;
}

static bool has_a_parameters_size(const struct account_state *state,
                                  const struct logged_block *block)
{
    return addr_map_get(&state->sizes, size_class(block));
}

static bool is_of_training_pass(const struct logged_block *block, struct cut cut)
{
    return block->round && block->round == cut.passes.round && cut.is_recorded;
}

/* What is certain from having lived until now, however much longer the block might have. */
static enum category by_survival(const struct account_state *state,
                                 const struct logged_block *block, enum maker maker)
{
    const struct passes *passes = &state->passes;
    bool met_backward = block->round && passes->backward_round == block->round + 1;
    if (maker == MAKER_BACKWARD && passes->ended_tick >= block->tick)
        return CATEGORY_GRADIENTS;
    if (maker == MAKER_OPTIMIZER && passes->round > block->round)
        return CATEGORY_OPTIMIZER_STATE;
    /* Attention saves its keys and values, so in training a cache only shares them. */
    if (maker == MAKER_CACHE && met_backward)
        return CATEGORY_ACTIVATIONS;
    /* With retain_graph, no backward pass frees anything. */
    if (maker == MAKER_FORWARD && !state->has_released && passes->ended_tick >= block->tick &&
        passes->round <= block->round + 1)
        return CATEGORY_ACTIVATIONS;
    return by_maker(maker);
}

enum category by_lifetime(const struct labeller *labeller, const struct logged_block *block)
{
    const struct account_state *state = state_of(labeller, block->site);
    const struct fates *fates = &labeller->sites[block->site].fates;
    enum maker maker = labeller->sites[block->site].maker;
    const struct passes *passes = &state->passes;
    if (maker == MAKER_MODEL && passes->round == block->round)
        return CATEGORY_TEMPORARIES;
    /* transformers fills a cache in training too. What attention hasn't saved goes at once. */
    if (maker == MAKER_CACHE && is_of_training_pass(block, cut_now(state)) &&
        passes->backward_round != block->round + 1)
        return CATEGORY_TEMPORARIES;
    /* Only the next allocation shows that such a pass has ended, by when zero_grad() has run. */
    if (maker == MAKER_BACKWARD && passes_share_a_thread(passes) && passes->in_backward &&
        passes->tick - block->tick > 2 && has_a_parameters_size(state, block))
        return CATEGORY_GRADIENTS;
    enum category category = by_survival(state, block, maker);
    if (category != UNDECIDED)
        return category;
    /* A model that keeps such a tensor for each layer has a cache of its own making. */
    if (fates->rises >= APPENDING_RISES && passes->round > block->round)
        return maker == MAKER_FORWARD && fates->live > 2 ? CATEGORY_KV_CACHE : CATEGORY_OTHER;
    uint64_t age = passes->tick - block->tick, all_ticks = max_u64(state->all_ticks, passes->tick);
    bool is_brief = passes->round ? passes->round - block->round <= TEMPORARY_ROUNDS
                                  : age <= max_u64(RECENT_TICKS, all_ticks / 2);
    return is_brief ? CATEGORY_TEMPORARIES : CATEGORY_OTHER;
}

enum category by_precedent(const struct fates *fates, uint64_t age)
{
    enum category best = UNDECIDED;
    for (enum category each = 0; each < CATEGORIES; each++)
        if (fates->weight[each] > 0 && fates->longest_ticks[each] >= age &&
            (best == UNDECIDED || fates->weight[each] > fates->weight[best]))
            best = each;
    return best;
}

/* One autograd node makes both a parameter's gradient and the one that it passes on. */
static enum category of_backward(const struct account_state *state, const struct fates *fates,
                                 const struct logged_block *block, const struct cut *cut)
{
    if (cut->passes.ended_tick >= block->tick || has_a_parameters_size(state, block))
        return CATEGORY_GRADIENTS;
    bool may_be_passed_on =
        fates->weight[CATEGORY_TEMPORARIES] > 0 &&
        fates->longest_ticks[CATEGORY_TEMPORARIES] >= cut->passes.tick - block->tick;
    return may_be_passed_on ? CATEGORY_TEMPORARIES : UNDECIDED;
}

/* For a block of a first step that never finished. */
static enum category in_unfinished_step(const struct account_state *state,
                                        const struct logged_block *block, enum maker maker,
                                        const struct cut *cut)
{
    if (maker == MAKER_FORWARD && cut->is_recorded)
        return CATEGORY_ACTIVATIONS;
    if (maker == MAKER_BACKWARD)
        return CATEGORY_TEMPORARIES;
    if (maker == MAKER_OPTIMIZER)
        return state->has_state ? CATEGORY_TEMPORARIES : CATEGORY_OTHER;
    return maker == MAKER_FORWARD && cut->passes.tick - block->tick <= RECENT_TICKS
               ? CATEGORY_TEMPORARIES
               : CATEGORY_OTHER;
}

enum category without_lifetime(const struct labeller *labeller, const struct logged_block *block,
                               bool was_freed, bool is_cut_short)
{
    const struct account_state *state = state_of(labeller, block->site);
    enum maker maker = labeller->sites[block->site].maker;
    bool failed =
        state->failure.passes.tick >= block->tick && state->failure.passes.round == block->round;
    struct cut cut = failed ? state->failure : cut_now(state);
    uint64_t age = cut.passes.tick - block->tick;

    /* Unwinding from a failure looks like the end of the pass. */
    enum category category = failed ? by_maker(maker) : by_survival(state, block, maker);
    if (maker == MAKER_CACHE && state->passes.backward_round && is_of_training_pass(block, cut))
        return CATEGORY_ACTIVATIONS;
    if (category == UNDECIDED && maker == MAKER_BACKWARD)
        category = of_backward(state, &labeller->sites[block->site].fates, block, &cut);
    if (category == UNDECIDED)
        category = by_precedent(&labeller->sites[block->site].fates, age);
    if (category != UNDECIDED)
        return category;
    if (cut.passes.round == block->round && (failed || is_cut_short || maker > MAKER_FORWARD))
        return in_unfinished_step(state, block, maker, &cut);
    return was_freed && block->round && age <= RECENT_TICKS ? CATEGORY_TEMPORARIES : CATEGORY_OTHER;
}
