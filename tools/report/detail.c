/* What is gathered while the trace is read. The part that needs a replay is in detail_replay.c. */
#include "tools/report/detail.h"

#include <stdlib.h>
#include <string.h>

#include "tools/analysis/stack_amounts.h"

static struct memory_detail *memory_of(struct detail *detail, const struct account *account)
{
    while (detail->memories.count <= account->index)
        *ARRAY_PUSH(&detail->memories) = must_calloc(1, sizeof(struct memory_detail));
    return detail->memories.items[account->index];
}

static void place_block(void *context, const struct account *account,
                        const struct lifetime *lifetime, uint64_t t_ns)
{
    if (!lifetime->has_address)
        return;
    struct block_map *map = &memory_of(context, account)->map;
    map->marks_ns[MARK_PEAK] = account->peaks[account_main_level(account)].t_ns;
    map->marks_ns[MARK_FAILURE] = account->failure.t_ns;
    uint8_t role = lifetime->level == LEVEL_HELD ? ROLE_HELD
                   : lifetime->is_segment        ? ROLE_SEGMENT
                                                 : ROLE_IN_USE;
    block_map_add(map, &(struct placed_block){lifetime->addr, lifetime->size, lifetime->from_ns,
                                              t_ns, .stack = lifetime->stack, .role = role});
}

static void place_last_block(void *context, const struct account *account,
                             const struct lifetime *lifetime, uint64_t t_ns)
{
    memory_of(context, account)->map.marks_ns[MARK_END] = t_ns;
    place_block(context, account, lifetime, t_ns + 1); /* it is live at `t_ns` itself */
}

struct detail *detail_new(void)
{
    struct detail *detail = must_calloc(1, sizeof *detail);
    detail->history = history_new();
    detail->lifetimes = (struct lifetimes){.ended = place_block, .context = detail};
    return detail;
}

static struct sample sample_of(const struct moment *moment)
{
    return (struct sample){
        .t_ns = moment->t_ns,
        .totals = {moment->bytes[LEVEL_USED], moment->bytes[LEVEL_LIVE], moment->bytes[LEVEL_HELD]},
        .driver_bytes = moment->bytes[LEVEL_DRIVER],
    };
}

static void add_sample(struct memory_detail *memory, const struct ledger *ledger,
                       const struct account *account)
{
    struct moment now = account_now(ledger, account);
    struct sample state = sample_of(&now);
    memcpy(state.parts, memory->owner_bytes, sizeof state.parts);
    timeline_add(&memory->by_owner, &state);
}

static void count_class(struct memory_detail *memory, const struct event *event, enum level level)
{
    memory->grew[level] = true;
    if (level == LEVEL_HELD)
        return;
    uint64_t bytes = round_up(max_u64(event->size, 1), DRIVER_ALIGNMENT);
    struct class_tally *classes =
        level == LEVEL_TENSOR ? memory->tensor_classes : memory->block_classes;
    struct class_tally *class = &classes[size_class_of(bytes)];
    class->top_bytes = size_class_top(bytes);
    class->allocs++;
    class->bytes += event->size;
    class->flagged_hits += !!(event->flags & FLAG_HIT);
    class->inferred_hits += !memory->grew[level - 1];
    memory->grew[level - 1] = false;
}

static void note_refusal(struct memory_detail *memory, const struct event *event)
{
    if (memory->refusals.count == DETAIL_ROWS)
        memory->refusals.count--;
    *ARRAY_PUSH(&memory->refusals) = (struct refusal){event->t_ns, event->size, event->stack,
                                                      .is_final = event->flags & FLAG_TENSOR ||
                                                                  !(event->flags & FLAG_FRAMEWORK)};
}

static void observe_event(struct detail *detail, const struct ledger *ledger,
                          const struct item *item)
{
    const struct change *change = &item->change;
    struct memory_detail *memory = memory_of(detail, change->account);
    if (change->sign > 0)
        count_class(memory, &item->event, change->level);
    if (item->event.kind == EVENT_OOM)
        note_refusal(memory, &item->event);

    const struct site *site = change->sign ? &ledger->sites[change->block.site] : NULL;
    if (site && site_counts_in(site, LEVEL_USED))
        memory->owner_bytes[site->owner] += (uint64_t)change->sign * change->block.size;
    if (ledger->unmatched != detail->unmatched) /* a block may have ended without an event */
        ledger_owner_bytes(ledger, change->account, LEVEL_USED, memory->owner_bytes);
    detail->unmatched = ledger->unmatched;
    add_sample(memory, ledger, change->account);
}

static void count_swap(struct swap_tally *swaps, const struct event *event)
{
    *(event->kind == EVENT_SWAP_OUT ? &swaps->out_bytes : &swaps->in_bytes) += event->size;
    swaps->demand_bytes += event->flags & FLAG_DEMAND ? event->size : 0;
}

/* A pause of a process that is asleep or paused already continues that one. */
static void count_pause(struct pause_tally *pauses, const struct event *event)
{
    if (event->kind != EVENT_PAUSE && event->kind != EVENT_SLEEP && event->kind != EVENT_RESUME)
        return;
    pauses->count += !pauses->is_open;
    pauses->is_open = event->kind != EVENT_RESUME;
    pauses->most_bytes = max_u64(pauses->most_bytes, event->size);
    pauses->ended_ns += event->wait_ns;
}

void detail_observe(struct detail *detail, const struct trace *trace, enum item_kind kind,
                    const struct item *item)
{
    const struct ledger *ledger = trace->ledger;
    history_add(detail->history, trace, kind, item);
    lifetimes_observe(&detail->lifetimes, trace, kind, item);
    if (kind == ITEM_EVENT) {
        bool is_swap = item->event.kind == EVENT_SWAP_OUT || item->event.kind == EVENT_SWAP_IN;
        if (item->change.account && is_swap)
            count_swap(&memory_of(detail, item->change.account)->swaps, &item->event);
        if (item->change.account) {
            count_pause(&memory_of(detail, item->change.account)->pauses, &item->event);
            observe_event(detail, ledger, item);
        }
        return;
    }
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        struct memory_detail *memory = memory_of(detail, ledger->accounts[i]);
        memory->pauses.is_open = false; /* a summary may hide its end */
        ledger_owner_bytes(ledger, ledger->accounts[i], LEVEL_USED, memory->owner_bytes);
        add_sample(memory, ledger, ledger->accounts[i]);
    }
}

static void add_missed_peak(struct timeline *timeline, const struct ledger *ledger,
                            const struct account *account, enum level level, enum total total)
{
    if (timeline_highest(timeline, total) >= account_peak(account, level))
        return;
    struct sample state = sample_of(&account->peaks[level]);
    FOR_EACH_SITE_OF (site, ledger, account)
        if (site_counts_in(site, LEVEL_USED))
            state.parts[site->owner] += site_at_peak(ledger, site, level).bytes;
    timeline_insert(timeline, &state);
}

static void name_stacks(struct memory_detail *memory, struct reading *reading,
                        const struct account *account)
{
    stack_amounts amounts = stack_amounts_of(reading->trace.ledger, account, STACKS_AT_PEAK);
    for (size_t i = 0; i < min_u64(amounts.count, DETAIL_ROWS); i++)
        *ARRAY_PUSH(&memory->stacks) = (struct shown_stack){
            frames_to_show(reading, amounts.items[i].stack, false), amounts.items[i].amount};
    free(amounts.items);
}

static void conclude_memory(struct memory_detail *memory, struct reading *reading,
                            const struct account *account)
{
    const struct ledger *ledger = reading->trace.ledger;
    memory->device = account->device;
    memory->memory = account->memory;
    add_missed_peak(&memory->by_owner, ledger, account, LEVEL_USED, TOTAL_USED);
    add_missed_peak(&memory->by_owner, ledger, account, LEVEL_LIVE, TOTAL_LIVE);
    add_missed_peak(&memory->by_owner, ledger, account, LEVEL_HELD, TOTAL_HELD);
    block_map_thin(&memory->map, BLOCK_MAP_BLOCKS);
    FOR_EACH (block, &memory->map.blocks)
        block->line = split_line_of(reading, block->stack);
    FOR_EACH (refusal, &memory->refusals)
        refusal->line = split_line_of(reading, refusal->stack);
    name_stacks(memory, reading, account);
}

static struct sample sample_of_split(uint64_t t_ns, const struct category_split *split)
{
    _Static_assert((int)CATEGORIES <= TIMELINE_PARTS, "each category is a part");
    struct sample state = {t_ns, .totals = {split_total(split)}};
    for (enum category each = 0; each < CATEGORIES; each++)
        state.parts[each] = split->of[each].bytes;
    return state;
}

static void add_split(void *timelines, uint32_t account, uint64_t t_ns,
                      const struct category_split *split)
{
    struct timeline *timeline = ((struct timeline **)timelines)[account];
    struct sample state = sample_of_split(t_ns, split);
    if (timeline)
        timeline_add(timeline, &state);
}

void detail_add_categories(struct detail *detail, struct reading *reading)
{
    const struct ledger *ledger = reading->trace.ledger;
    categories_finish(reading->categories, &reading->trace);
    struct timeline **timelines = must_calloc(ledger->account_count, sizeof *timelines);
    for (uint32_t i = 0; i < ledger->account_count; i++)
        if (categories_of_account(reading->categories, i)->has_model)
            timelines[i] = &memory_of(detail, ledger->accounts[i])->by_category;
    categories_replay(reading->categories, add_split, (void *)timelines);
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        struct sample peak =
            sample_of_split(account->peaks[account_main_level(account)].t_ns,
                            &categories_of_account(reading->categories, i)->at_peak);
        if (timelines[i] && timeline_highest(timelines[i], TOTAL_USED) < peak.totals[TOTAL_USED])
            timeline_insert(timelines[i], &peak); /* it came between two summaries */
    }
    free((void *)timelines);
}

void detail_conclude(struct detail *detail, struct reading *reading)
{
    const struct ledger *ledger = reading->trace.ledger;
    lifetimes_visit(&detail->lifetimes, &reading->trace, place_last_block);
    lifetimes_clear(&detail->lifetimes);
    for (uint32_t i = 0; i < ledger->account_count; i++)
        conclude_memory(memory_of(detail, ledger->accounts[i]), reading, ledger->accounts[i]);

    history_finish(detail->history, &reading->trace);
    detail->steps = *history_steps(detail->history);
    detail_replay(detail, reading);
    detail->spikes = spikes_find(reading, detail->history);
    detail->leaks = leaks_find(reading, detail->history, false);
    history_free(detail->history);
}

static void free_memory(struct memory_detail *memory)
{
    FOR_EACH (stack, &memory->stacks)
        free(stack->frames.items);
    free(memory->stacks.items);
    free(memory->by_owner.samples.items);
    free(memory->by_line.samples.items);
    free(memory->by_category.samples.items);
    free(memory->map.blocks.items);
    free(memory->lines.items);
    free(memory->refusals.items);
    free(memory);
}

void detail_free(struct detail *detail)
{
    if (!detail)
        return;
    FOR_EACH (memory, &detail->memories)
        free_memory(*memory);
    free(detail->memories.items);
    free(detail->step_marks.items);
    spikes_clear(&detail->spikes);
    leaks_clear(&detail->leaks);
    free(detail);
}
