#include "tools/analysis/leaks/caches.h"

#include <stdlib.h>

enum {
    /* A block or two that are regrown for ever are results that are being joined: a leak. */
    MIN_BLOCKS = 4,
    MIN_BLOCKS_OF_A_LINE = 2,
};

/* A cache that outlives real steps is a leak, and so is one that fills a long run's summaries. */
static bool ticks_may_be_tokens(const struct samples *samples, const struct steps *steps)
{
    if (samples->source == TICKS_SUMMARIES)
        return steps->source == STEPS_REPEAT && !steps->certain;
    return samples->source != TICKS_NONE && !samples->ticks_are_certain_steps;
}

struct site_course {
    uint64_t changes, most_blocks, changes_at_most;
};

/* By site: nonzero if its blocks are Python's, vary in size, and soon stopped growing in number. */
static uint64_t *find_replaced(struct by_line *by_line, struct history *history,
                               const struct trace *trace)
{
    const struct ledger *ledger = trace->ledger;
    struct site_course *courses = must_calloc(ledger->site_count, sizeof *courses);
    by_line_rewind(by_line, history);
    for (const struct record *record; (record = history_next(history));) {
        if (by_line_apply(by_line, record) == NO_ROW || record->kind == RECORD_FREE)
            continue;
        struct site_course *course = &courses[record->site];
        uint64_t blocks = by_line->site_live[record->site].count;
        course->changes++;
        if (blocks > course->most_blocks)
            *course = (struct site_course){course->changes, blocks, course->changes};
    }
    uint64_t *replaced = must_calloc(ledger->site_count, sizeof *replaced);
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        replaced[i] = catalog_stack(&trace->catalog, site->stack)->python &&
                      site->tally.min_bytes < site->tally.max_bytes &&
                      2 * courses[i].changes_at_most < courses[i].changes;
    }
    free(courses);
    return replaced;
}

/* By row of `by_line`: the sum of its stacks that grow. */
static struct rise *rises_by_line(const struct by_line *by_line, struct by_line *stacks,
                                  struct history *history, const struct trace *trace,
                                  bool is_sequel)
{
    struct samples *samples = samples_take(stacks, history, trace, is_sequel);
    struct rise *by_stack = rises_find(stacks, history, trace, samples);
    struct rise *sums = must_calloc(by_line->rows.count, sizeof *sums);
    for (uint32_t site = 0; site < trace->ledger->site_count; site++)
        if (stacks->row_of_site[site] != NO_ROW && by_stack[stacks->row_of_site[site]].grows)
            rise_add(&sums[by_line->row_of_site[site]], by_stack[stacks->row_of_site[site]]);
    free(by_stack);
    samples_free(samples);
    return sums;
}

/* Its `line` is NULL if the account has none. */
static struct cache cache_of(const struct by_line *by_line, const struct rise *rises,
                             const struct account *account)
{
    struct rise sum = {0};
    const struct line *line = NULL;
    uint64_t layered_blocks = 0, most_bytes = 0;
    for (size_t i = 0; i < by_line->rows.count; i++) {
        if (by_line->rows.items[i].account != account->index || !rises[i].grows)
            continue;
        rise_add(&sum, rises[i]);
        layered_blocks += rises[i].live.count >= MIN_BLOCKS_OF_A_LINE ? rises[i].live.count : 0;
        if (rises[i].live.bytes > most_bytes) {
            most_bytes = rises[i].live.bytes;
            line = by_line->rows.items[i].line;
        }
    }
    return (struct cache){place_of(account), layered_blocks >= MIN_BLOCKS ? line : NULL, sum.growth,
                          sum.live};
}

bool caches_take_out(cache_list *caches, struct by_line *by_line, struct history *history,
                     const struct trace *trace, const struct samples *samples)
{
    if (!ticks_may_be_tokens(samples, history_steps(history)))
        return false;
    const struct ledger *ledger = trace->ledger;
    uint64_t *replaced = find_replaced(by_line, history, trace);
    struct by_line stacks = by_line_split(by_line, replaced);
    struct rise *rises = rises_by_line(by_line, &stacks, history, trace, samples->is_sequel);

    size_t count_before = caches->count;
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        struct cache cache = cache_of(by_line, rises, ledger->accounts[i]);
        if (!cache.line)
            continue;
        *ARRAY_PUSH(caches) = cache;
        for (uint32_t site = 0; site < ledger->site_count; site++)
            if (replaced[site] && ledger->sites[site].account == i)
                by_line->row_of_site[site] = NO_ROW;
    }
    free(rises);
    by_line_clear(&stacks);
    free(replaced);
    return caches->count > count_before;
}
