#include "tools/analysis/categories/labels.h"

#include <stdlib.h>

#include "tools/analysis/categories/rules.h"

enum { BLOCK_UNIT_BYTES = 512 }; /* PyTorch rounds every size up to it */

static void assign(struct labeller *labeller, const struct logged_block *block,
                   enum category category, bool is_precedent)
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

static void begin_block(struct labeller *labeller, const struct log_entry *entry)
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
    *(struct logged_block *)must(addr_map_put(&labeller->live, key_of(entry))) =
        (struct logged_block){bytes, state->passes.tick, state->passes.round, entry->site,
                              entry->serial};
}

static void end_block(struct labeller *labeller, const struct log_entry *entry)
{
    struct logged_block *block = addr_map_get(&labeller->live, key_of(entry));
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
        assign(labeller, block, CATEGORY_ACTIVATIONS, true);
    } else if ((failure->tick >= block->tick && failure->round == block->round) ||
               (state->passes.tick == all_ticks && !by_backward)) {
        assign(labeller, block, without_lifetime(labeller, block, true, false), false);
    } else {
        assign(labeller, block, by_lifetime(labeller, block, all_ticks), true);
    }
    state->kept -= maker == MAKER_FORWARD && block->round == state->kept_round;
    labeller->fates[entry->site].live--;
    addr_map_remove(&labeller->live, block);
}

/* With gradient_as_bucket_view, the backward pass leaves no gradients but DDP's buckets. */
static void assign_buckets(struct labeller *labeller)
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

static void assign_site(struct labeller *labeller, uint32_t site)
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
        .live = ADDR_MAP_OF(struct logged_block),
    };
    for (size_t i = 0; i < categories->accounts.count; i++)
        labeller.accounts[i].sizes = ADDR_MAP_OF(bool);

    tape_rewind(&categories->tape);
    for (const struct log_entry *entry;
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
    for (const struct logged_block *block; (block = addr_map_next(&labeller.live, &cursor));)
        assign(&labeller, block, without_lifetime(&labeller, block, false, is_cut_short), false);
    for (uint32_t site = 0; site < categories->sites.count; site++)
        assign_site(&labeller, site);
    assign_buckets(&labeller);

    for (size_t i = 0; i < categories->accounts.count; i++)
        addr_map_clear(&labeller.accounts[i].sizes);
    addr_map_clear(&labeller.live);
    free(labeller.accounts);
    free(labeller.fates);
    free(labeller.makers);
}
