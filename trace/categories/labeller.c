#include "trace/categories/labeller.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/macros.h"
#include "trace/categories/rules.h"

enum { FIRST_CAPACITY = 8 };

struct labeller *labeller_new(void)
{
    struct labeller *labeller = calloc(1, sizeof *labeller);
    if (labeller) {
        labeller->live = ADDR_MAP_OF(struct logged_block);
        labeller->functions = ADDR_MAP_OF(enum maker);
    }
    return labeller;
}

void labeller_free(struct labeller *labeller)
{
    if (!labeller)
        return;
    for (uint32_t i = 0; i < labeller->account_count; i++)
        addr_map_clear(&labeller->accounts[i].sizes);
    addr_map_clear(&labeller->live);
    addr_map_clear(&labeller->functions);
    free(labeller->accounts);
    free(labeller->sites);
    free(labeller);
}

bool labeller_follow(struct labeller *labeller, const struct ledger *ledger,
                     const struct catalog *catalog)
{
    if (!GROW_TO_HOLD(labeller->accounts, labeller->account_capacity, ledger->account_count,
                      FIRST_CAPACITY) ||
        !GROW_TO_HOLD(labeller->sites, labeller->site_capacity, ledger->site_count, FIRST_CAPACITY))
        return false;
    while (labeller->account_count < ledger->account_count)
        labeller->accounts[labeller->account_count++] =
            (struct account_state){.sizes = ADDR_MAP_OF(bool)};
    for (; labeller->site_count < ledger->site_count; labeller->site_count++) {
        const struct site *site = &ledger->sites[labeller->site_count];
        labeller->sites[labeller->site_count] = (struct site_state){
            .account = site->account, .maker = maker_of_site(catalog, site, &labeller->functions)};
    }
    return true;
}

void labeller_expect_allocs(struct labeller *labeller, uint32_t account, uint64_t count)
{
    labeller->accounts[account].all_ticks = count;
}

static uint64_t key_of(const struct block_change *change)
{
    return (uint64_t)change->site << 32 | change->serial;
}

static bool is_bucket(const struct labeller *labeller, const struct logged_block *block)
{
    return labeller->sites[block->site].maker == MAKER_BUCKETS &&
           state_of(labeller, block->site)->passes.tick - block->tick > RECENT_TICKS;
}

static enum category assign(struct labeller *labeller, const struct logged_block *block,
                            enum category category, bool is_precedent)
{
    struct account_state *state = state_of(labeller, block->site);
    struct fates *fates = &labeller->sites[block->site].fates;
    uint64_t age = state->passes.tick - block->tick;
    fates->weight[category] += (double)size_class(block) * (double)(age + 1);
    if (is_precedent)
        fates->longest_ticks[category] = max_u64(fates->longest_ticks[category], age + age / 8);
    if (category == CATEGORY_GRADIENTS)
        state->gradient_bytes += block->bytes;
    if (!is_bucket(labeller, block))
        return category;
    state->bucket_bytes += block->bytes;
    labeller->sites[block->site].has_buckets = true;
    return CATEGORY_OF_BUCKETS;
}

void labeller_note_alloc(struct labeller *labeller, const struct block_change *change)
{
    struct account_state *state = state_of(labeller, change->site);
    enum maker maker = labeller->sites[change->site].maker;
    passes_note_alloc(&state->passes, maker, change->tid);
    if (maker == MAKER_UNKNOWN)
        return;
    struct logged_block *block = addr_map_put(&labeller->live, key_of(change));
    labeller->lost_blocks |= !block;
    if (!block)
        return;
    *block = (struct logged_block){change->bytes - change->rounding, state->passes.tick,
                                   state->passes.round, change->site, change->rounding};
    uint64_t bytes = size_class(block);
    if (maker == MAKER_MODEL)
        addr_map_put(&state->sizes, bytes);
    struct fates *fates = &labeller->sites[change->site].fates;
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
}

enum category labeller_note_free(struct labeller *labeller, const struct block_change *change)
{
    struct logged_block *block = addr_map_get(&labeller->live, key_of(change));
    if (!block)
        return CATEGORY_OTHER;
    struct account_state *state = state_of(labeller, change->site);
    enum maker maker = labeller->sites[change->site].maker;
    bool by_backward = passes_note_free(&state->passes, change->tid);
    bool can_be_saved = maker == MAKER_FORWARD || maker == MAKER_CACHE || maker == MAKER_LOOP ||
                        (maker == MAKER_LIBRARY && block->tick <= state->passes.forward_tick);
    const struct passes *failure = &state->failure.passes;

    enum category category;
    if (by_backward && can_be_saved) {
        state->has_released |= maker == MAKER_FORWARD;
        category = assign(labeller, block, CATEGORY_ACTIVATIONS, true);
    } else if ((failure->tick >= block->tick && failure->round == block->round) ||
               (state->passes.tick == state->all_ticks && !by_backward)) {
        category = assign(labeller, block, without_lifetime(labeller, block, true, false), false);
    } else {
        category = assign(labeller, block, by_lifetime(labeller, block), true);
    }
    state->kept -= maker == MAKER_FORWARD && block->round == state->kept_round;
    labeller->sites[change->site].fates.live--;
    addr_map_remove(&labeller->live, block);
    return category;
}

void labeller_note_failure(struct labeller *labeller, uint32_t account)
{
    if (account < labeller->account_count)
        labeller->accounts[account].failure = cut_now(&labeller->accounts[account]);
}

bool labeller_finish(struct labeller *labeller, bool is_cut_short, label_fn *label, void *context)
{
    size_t cursor = 0;
    for (const struct logged_block *block; (block = addr_map_next(&labeller->live, &cursor));)
        label(
            context, block->site, (uint32_t)addr_map_key(block),
            assign(labeller, block, without_lifetime(labeller, block, false, is_cut_short), false));
    return !labeller->lost_blocks;
}

/* With gradient_as_bucket_view, the backward pass leaves no gradients but DDP's buckets. */
static enum category of_buckets(const struct account_state *state)
{
    return state->passes.ended_tick && state->gradient_bytes < state->bucket_bytes / 4
               ? CATEGORY_GRADIENTS
               : CATEGORY_WORKSPACE;
}

enum category labeller_buckets(const struct labeller *labeller, uint32_t account)
{
    return of_buckets(&labeller->accounts[account]);
}

enum category labeller_usual(const struct labeller *labeller, uint32_t site, bool briefest)
{
    const struct site_state *state = &labeller->sites[site];
    if (briefest && state->fates.weight[CATEGORY_TEMPORARIES] > 0)
        return CATEGORY_TEMPORARIES;
    if (state->has_buckets)
        return labeller_buckets(labeller, state->account);
    enum category usual = by_precedent(&state->fates, 0);
    if (usual == UNDECIDED)
        usual = by_maker(state->maker);
    return usual == UNDECIDED ? CATEGORY_OTHER : usual;
}

void labeller_observe(struct labeller *labeller, const struct ledger *ledger,
                      const struct catalog *catalog, const struct event *event,
                      const struct change *change)
{
    if (change->level == LEVEL_HELD || change->account->memory != MEMORY_DEVICE)
        return;
    const struct live_block *block = &change->block;
    if (UNLIKELY(block->site >= labeller->site_count) &&
        !labeller_follow(labeller, ledger, catalog))
        return;
    struct block_change what = {block->size, event->rounding, block->site, block->serial,
                                event->tid};
    if (change->sign > 0)
        labeller_note_alloc(labeller, &what);
    else
        labeller_note_free(labeller, &what);
}

/* A constructor runs before the forward() that shows its class to be a module. */
static void check_makers(struct labeller *labeller, const struct ledger *ledger,
                         const struct catalog *catalog)
{
    uint32_t last_function = catalog_last_id(catalog, TABLE_FUNCTION);
    if (last_function == labeller->last_function)
        return;
    labeller->last_function = last_function;
    addr_map_clear(&labeller->functions);
    for (uint32_t i = 0; i < labeller->site_count; i++)
        if (labeller->sites[i].maker == MAKER_LOOP)
            labeller->sites[i].maker =
                maker_of_site(catalog, &ledger->sites[i], &labeller->functions);
}

struct category_split labeller_split_now(struct labeller *labeller, const struct ledger *ledger,
                                         const struct catalog *catalog,
                                         const struct account *account)
{
    check_makers(labeller, ledger, catalog);
    enum level level = account_main_level(account);
    struct category_split split = {0};
    struct amount buckets = {0};
    size_t cursor = 0;
    for (const struct logged_block *block; (block = addr_map_next(&labeller->live, &cursor));) {
        const struct site *site = &ledger->sites[block->site];
        if (site->account != account->index || !site_counts_in(site, level))
            continue;
        if (is_bucket(labeller, block))
            amount_add(&buckets, (struct amount){block->bytes, 1});
        else
            split_add(&split, without_lifetime(labeller, block, false, true),
                      (struct amount){block->bytes + block->rounding, 1}, block->rounding);
    }
    if (buckets.count) {
        struct account_state state = labeller->accounts[account->index];
        state.gradient_bytes += split.of[CATEGORY_GRADIENTS].bytes;
        state.bucket_bytes += buckets.bytes;
        split_add(&split, of_buckets(&state), buckets, 0);
    }
    split.of[CATEGORY_OTHER].bytes += minus_or_zero(account->bytes[level], split_total(&split));
    return split;
}
