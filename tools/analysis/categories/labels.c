#include "tools/analysis/categories/labels.h"

#include <stdlib.h>

#include "tools/analysis/categories/passes.h"

/* A step's inputs and outputs last until the next step's replace them, or a little longer if the
 * next batch is prefetched. */
enum { TEMPORARY_ROUNDS = 3 };

/* About one layer's allocations: what is no older than this is still being worked on. */
enum { RECENT_TICKS = 64 };

/* A forward pass that autograd records keeps at least one in so many of its tensors. */
enum { RECORDED_DIVISOR = 5 };

enum { BLOCK_UNIT_BYTES = 512 }; /* PyTorch rounds every size up to it */

/* A tensor is being appended to, by torch.cat, once it has been remade larger so often. */
enum { APPENDING_RISES = 3 };

#define UNDECIDED CATEGORIES

struct block {
    uint64_t bytes, tick, round;
    uint32_t site, serial;
};

/* The state of an account when its lifetimes were cut short: by a failure, or the trace's end. */
struct cut {
    struct passes passes;
    bool is_recorded; /* its forward pass was keeping tensors for a backward pass */
};

struct account_state {
    struct passes passes;
    struct cut failure;      /* valid if its tick isn't 0 */
    struct addr_map sizes;   /* of parameters */
    uint64_t kept;           /* live blocks of this round's forward pass */
    uint64_t kept_round;     /* that round */
    bool has_released;       /* a backward pass has freed something that a forward pass made */
    uint64_t gradient_bytes; /* of all so far */
    uint64_t bucket_bytes;   /* of all so far */
    bool has_state;          /* an optimizer's set-up was seen */
};

/* What became of a site's blocks. */
struct fates {
    uint64_t longest_ticks[CATEGORIES];
    double weight[CATEGORIES]; /* bytes times ticks */
    uint64_t last_bytes;
    uint64_t rises; /* in the size of its blocks, since the last fall */
    uint64_t live;
};

struct labeller {
    struct categories *categories;
    uint8_t *makers;     /* by site */
    struct fates *fates; /* by site */
    struct account_state *accounts;
    struct addr_map live; /* of struct block, by site and serial */
    ARRAY_OF(struct block) buckets;
};

static struct account_state *state_of(const struct labeller *labeller, uint32_t site)
{
    return &labeller->accounts[labeller->categories->sites.items[site].account];
}

static struct cut cut_now(const struct account_state *state)
{
    const struct passes *passes = &state->passes;
    return (struct cut){*passes, passes->in_backward || state->kept * RECORDED_DIVISOR >=
                                                            passes->tick - passes->round_tick};
}

/* What the maker alone says. */
static enum category by_maker(enum maker maker)
{
    static const uint8_t fixed[] = {
        [MAKER_UNKNOWN] = CATEGORY_OTHER,    [MAKER_LIBRARY] = CATEGORY_WORKSPACE,
        [MAKER_GATHER] = CATEGORY_WORKSPACE, [MAKER_BUCKETS] = CATEGORY_WORKSPACE,
        [MAKER_MODEL] = CATEGORY_PARAMETERS, [MAKER_STATE] = CATEGORY_OPTIMIZER_STATE,
        [MAKER_CACHE] = CATEGORY_KV_CACHE};
    return maker <= MAKER_CACHE ? fixed[maker] : UNDECIDED;
}

static bool has_a_parameters_size(const struct account_state *state, const struct block *block)
{
    return addr_map_get(&state->sizes, block->bytes);
}

/* What is certain from having lived until now, however much longer the block might have. */
static enum category by_survival(const struct account_state *state, const struct block *block,
                                 enum maker maker)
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

/* For a block that the program freed in its ordinary course. */
static enum category by_lifetime(const struct labeller *labeller, const struct block *block,
                                 uint64_t all_ticks)
{
    const struct account_state *state = state_of(labeller, block->site);
    const struct fates *fates = &labeller->fates[block->site];
    enum maker maker = labeller->makers[block->site];
    const struct passes *passes = &state->passes;
    if (maker == MAKER_MODEL && passes->round == block->round)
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
    uint64_t age = passes->tick - block->tick;
    bool is_brief = passes->round ? passes->round - block->round <= TEMPORARY_ROUNDS
                                  : age <= max_u64(RECENT_TICKS, all_ticks / 2);
    return is_brief ? CATEGORY_TEMPORARIES : CATEGORY_OTHER;
}

/* The heaviest category of the site's earlier blocks that got as old. */
static enum category by_precedent(const struct fates *fates, uint64_t age)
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
                                 const struct block *block, const struct cut *cut)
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
                                        const struct block *block, enum maker maker,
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

/* For a block whose lifetime isn't known: the trace ended first, or it was live at a failure, or it
 * was freed after the last allocation, perhaps only because the program exited. */
static enum category without_lifetime(const struct labeller *labeller, const struct block *block,
                                      bool was_freed, bool is_cut_short)
{
    const struct account_state *state = state_of(labeller, block->site);
    enum maker maker = labeller->makers[block->site];
    bool failed =
        state->failure.passes.tick >= block->tick && state->failure.passes.round == block->round;
    struct cut cut = failed ? state->failure : cut_now(state);
    uint64_t age = cut.passes.tick - block->tick;

    /* Unwinding from a failure looks like the end of the pass. */
    enum category category = failed ? by_maker(maker) : by_survival(state, block, maker);
    if (category == UNDECIDED && maker == MAKER_BACKWARD)
        category = of_backward(state, &labeller->fates[block->site], block, &cut);
    if (category == UNDECIDED)
        category = by_precedent(&labeller->fates[block->site], age);
    if (category != UNDECIDED)
        return category;
    if (cut.passes.round == block->round && (failed || is_cut_short || maker > MAKER_FORWARD))
        return in_unfinished_step(state, block, maker, &cut);
    return was_freed && block->round && age <= RECENT_TICKS ? CATEGORY_TEMPORARIES : CATEGORY_OTHER;
}

static void settle(struct labeller *labeller, const struct block *block, enum category category,
                   bool is_precedent)
{
    struct account_state *state = state_of(labeller, block->site);
    struct fates *fates = &labeller->fates[block->site];
    uint64_t age = state->passes.tick - block->tick;
    *label_of(labeller->categories, block->site, block->serial) = category;
    fates->weight[category] += (double)block->bytes * (double)(age + 1);
    if (is_precedent)
        fates->longest_ticks[category] = max_u64(fates->longest_ticks[category], age + age / 8);
    if (category == CATEGORY_GRADIENTS)
        state->gradient_bytes += block->bytes;
    if (labeller->makers[block->site] == MAKER_BUCKETS && age > RECENT_TICKS) {
        state->bucket_bytes += block->bytes;
        *ARRAY_PUSH(&labeller->buckets) = *block;
    }
}

static void begin_block(struct labeller *labeller, const struct entry *entry)
{
    struct account_state *state = state_of(labeller, entry->site);
    enum maker maker = labeller->makers[entry->site];
    passes_note_alloc(&state->passes, maker, entry->tid);
    if (maker == MAKER_UNKNOWN)
        return;
    uint64_t bytes = round_up(entry->bytes - entry->rounding, BLOCK_UNIT_BYTES);
    if (maker == MAKER_MODEL)
        must(addr_map_put(&state->sizes, bytes));
    struct fates *fates = &labeller->fates[entry->site];
    fates->rises = bytes < fates->last_bytes
                       ? 0
                       : fates->rises + (fates->last_bytes && bytes > fates->last_bytes);
    fates->last_bytes = bytes;
    fates->live++;
    if (state->kept_round != state->passes.round)
        state->kept = 0;
    state->kept_round = state->passes.round;
    state->kept += maker == MAKER_FORWARD;
    state->has_state |= maker == MAKER_STATE;
    *(struct block *)must(addr_map_put(&labeller->live, key_of(entry))) =
        (struct block){bytes, state->passes.tick, state->passes.round, entry->site, entry->serial};
}

static void end_block(struct labeller *labeller, const struct entry *entry)
{
    struct block *block = addr_map_get(&labeller->live, key_of(entry));
    if (!block)
        return;
    struct account_state *state = state_of(labeller, entry->site);
    const struct categories *categories = labeller->categories;
    uint64_t all_ticks = categories->accounts.items[state - labeller->accounts].allocs;
    enum maker maker = labeller->makers[entry->site];
    bool by_backward = passes_note_free(&state->passes, entry->tid);
    bool can_be_saved = maker == MAKER_FORWARD || maker == MAKER_CACHE || maker == MAKER_LOOP ||
                        (maker == MAKER_LIBRARY && block->tick <= state->passes.forward_tick);
    const struct passes *failure = &state->failure.passes;

    if (by_backward && can_be_saved) {
        state->has_released |= maker == MAKER_FORWARD;
        settle(labeller, block, CATEGORY_ACTIVATIONS, true);
    } else if ((failure->tick >= block->tick && failure->round == block->round) ||
               (state->passes.tick == all_ticks && !by_backward)) {
        settle(labeller, block, without_lifetime(labeller, block, true, false), false);
    } else {
        settle(labeller, block, by_lifetime(labeller, block, all_ticks), true);
    }
    state->kept -= maker == MAKER_FORWARD && block->round == state->kept_round;
    labeller->fates[entry->site].live--;
    addr_map_remove(&labeller->live, block);
}

/* With gradient_as_bucket_view, the backward pass leaves no gradients but DDP's buckets. */
static void settle_buckets(struct labeller *labeller)
{
    FOR_EACH (block, &labeller->buckets) {
        const struct account_state *state = state_of(labeller, block->site);
        if (!state->passes.ended_tick || state->gradient_bytes >= state->bucket_bytes / 4)
            continue;
        *label_of(labeller->categories, block->site, block->serial) = CATEGORY_GRADIENTS;
        labeller->categories->sites.items[block->site].usual = CATEGORY_GRADIENTS;
    }
    free(labeller->buckets.items);
}

static void settle_site(struct labeller *labeller, uint32_t site)
{
    struct site_log *log = &labeller->categories->sites.items[site];
    enum category usual = by_precedent(&labeller->fates[site], 0);
    if (usual == UNDECIDED)
        usual = by_maker(labeller->makers[site]);
    log->usual = usual == UNDECIDED ? CATEGORY_OTHER : usual;
    const struct fates *fates = &labeller->fates[site];
    log->briefest = fates->weight[CATEGORY_TEMPORARIES] > 0 ? CATEGORY_TEMPORARIES : log->usual;
}

void labels_assign(struct categories *categories, const struct trace *trace)
{
    struct labeller labeller = {
        categories,
        makers_of_sites(trace),
        must_calloc(categories->sites.count, sizeof(struct fates)),
        must_calloc(categories->accounts.count, sizeof(struct account_state)),
        .live = ADDR_MAP_OF(struct block),
    };
    for (size_t i = 0; i < categories->accounts.count; i++)
        labeller.accounts[i].sizes = ADDR_MAP_OF(bool);

    tape_rewind(&categories->tape);
    for (const struct entry *entry;
         (entry = tape_next(&categories->tape)) && entry->kind < ENTRY_SET;) {
        if (entry->kind == ENTRY_ALLOC)
            begin_block(&labeller, entry);
        else if (entry->kind == ENTRY_FREE)
            end_block(&labeller, entry);
        else
            labeller.accounts[entry->site].failure = cut_now(&labeller.accounts[entry->site]);
    }
    bool is_cut_short = !trace->ended || trace->end.status || categories->has_summary;
    size_t cursor = 0;
    for (const struct block *block; (block = addr_map_next(&labeller.live, &cursor));)
        settle(&labeller, block, without_lifetime(&labeller, block, false, is_cut_short), false);
    for (uint32_t site = 0; site < categories->sites.count; site++)
        settle_site(&labeller, site);
    settle_buckets(&labeller);

    for (size_t i = 0; i < categories->accounts.count; i++)
        addr_map_clear(&labeller.accounts[i].sizes);
    addr_map_clear(&labeller.live);
    free(labeller.accounts);
    free(labeller.fates);
    free(labeller.makers);
}
