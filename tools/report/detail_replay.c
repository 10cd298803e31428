/* Which lines matter is known only at the end of a trace, so their timeline comes from a replay. */
#include <stdlib.h>
#include <string.h>

#include "tools/analysis/history/by_line.h"
#include "tools/report/detail.h"

struct row {
    struct line_detail detail;
    uint32_t account;
    uint64_t bytes;       /* at this point of the replay */
    uint64_t owner_bytes; /* allocated by the site that gave `detail.owner` */
    unsigned part;
};

struct detail_pass {
    struct detail *detail;
    struct by_line by_line;
    struct row *rows;
    struct sample *states; /* for each account */
};

static void add_site(struct row *row, const struct ledger *ledger, const struct site *site)
{
    struct amount at_peak =
        site_at_peak(ledger, site, account_main_level(ledger->accounts[site->account]));
    row->account = site->account;
    row->detail.at_peak.bytes += at_peak.bytes;
    row->detail.at_peak.count += at_peak.count;
    row->detail.most_bytes = row->detail.at_peak.bytes;
    row->detail.end_bytes += site->live.bytes;
    tally_add(&row->detail.tally, &site->tally);
    if (site->tally.sum_bytes >= row->owner_bytes) {
        row->owner_bytes = site->tally.sum_bytes;
        row->detail.owner = site->owner;
    }
}

/* What is known of a line before the replay: it had at least this much at some time. */
static uint64_t weight_of(const struct line_detail *line)
{
    return max_u64(max_u64(line->at_peak.bytes, line->end_bytes), line->tally.max_bytes);
}

static int by_weight(const void *a, const void *b)
{
    const struct line_detail *x = &(*(struct row *const *)a)->detail;
    const struct line_detail *y = &(*(struct row *const *)b)->detail;
    return weight_of(x) != weight_of(y) ? LARGER_FIRST(weight_of(x), weight_of(y))
                                        : strverscmp(x->line->name, y->line->name);
}

/* Each of an account's largest lines gets a layer of its chart. The caller frees the order. */
static struct row **rank_rows(struct detail_pass *replay, const struct ledger *ledger)
{
    size_t count = replay->by_line.rows.count;
    for (uint32_t i = 0; i < ledger->site_count; i++)
        if (replay->by_line.row_of_site[i] != NO_ROW)
            add_site(&replay->rows[replay->by_line.row_of_site[i]], ledger, &ledger->sites[i]);

    struct row **order = must_calloc(count, sizeof *order);
    for (size_t i = 0; i < count; i++) {
        order[i] = &replay->rows[i];
        order[i]->detail.line = replay->by_line.rows.items[i].line;
    }
    array_sort(order, count, sizeof *order, by_weight);
    size_t *ranked = must_calloc(ledger->account_count, sizeof *ranked);
    for (size_t i = 0; i < count; i++)
        order[i]->part = (unsigned)min_u64(ranked[order[i]->account]++, CHARTED_LINES);
    free(ranked);
    return order;
}

static void add_sample(struct detail_pass *replay, uint32_t account, uint64_t t_ns)
{
    replay->states[account].t_ns = t_ns;
    timeline_add(&replay->detail->memories.items[account]->by_line, &replay->states[account]);
}

static void apply_change(struct detail_pass *replay, const struct record *record)
{
    uint32_t index = by_line_apply(&replay->by_line, record);
    if (index == NO_ROW)
        return;
    struct row *row = &replay->rows[index];
    uint64_t change = replay->by_line.rows.items[index].live.bytes - row->bytes; /* may wrap */
    row->bytes += change;
    replay->states[row->account].parts[row->part] += change;
    replay->states[row->account].totals[TOTAL_USED] += change;
    if (record->kind == RECORD_SET) /* the state is a real one only after the whole summary */
        return;
    row->detail.most_bytes = max_u64(row->detail.most_bytes, row->bytes);
    add_sample(replay, row->account, record->t_ns);
}

static void apply_summary(struct detail_pass *replay, uint64_t t_ns)
{
    for (struct row *row = replay->rows; row < replay->rows + replay->by_line.rows.count; row++)
        row->detail.most_bytes = max_u64(row->detail.most_bytes, row->bytes);
    for (uint32_t i = 0; i < replay->detail->memories.count; i++)
        add_sample(replay, i, t_ns);
}

static void run_replay(struct detail_pass *replay)
{
    struct detail *detail = replay->detail;
    uint64_t boundaries = 0, stride = detail->steps.boundaries / DETAIL_ROWS + 1;
    by_line_rewind(&replay->by_line, detail->history);
    for (const struct record *record; (record = history_next(detail->history));) {
        if (record->kind == RECORD_SUMMARY)
            apply_summary(replay, record->t_ns);
        else if (record->kind != RECORD_STEP)
            apply_change(replay, record);
        else if (boundaries++ % stride == 0)
            *ARRAY_PUSH(&detail->step_marks) = (struct step_mark){record->t_ns, record->bytes};
    }
}

static void add_missed_peak(struct detail_pass *replay, const struct account *account)
{
    struct timeline *timeline = &replay->detail->memories.items[account->index]->by_line;
    enum level level = account_main_level(account);
    struct sample state = {account->peaks[level].t_ns, .totals = {account_peak(account, level)}};
    if (timeline_highest(timeline, TOTAL_USED) >= state.totals[TOTAL_USED])
        return;
    for (struct row *row = replay->rows; row < replay->rows + replay->by_line.rows.count; row++)
        if (row->account == account->index)
            state.parts[row->part] += row->detail.at_peak.bytes;
    timeline_insert(timeline, &state);
}

void detail_replay(struct detail *detail, struct reading *reading)
{
    const struct ledger *ledger = reading->trace.ledger;
    struct detail_pass replay = {detail, by_line_make(reading, split_line_of),
                                 .states =
                                     must_calloc(ledger->account_count, sizeof(struct sample))};
    replay.rows = must_calloc(replay.by_line.rows.count, sizeof *replay.rows);
    struct row **order = rank_rows(&replay, ledger);
    run_replay(&replay);
    for (uint32_t i = 0; i < ledger->account_count; i++)
        add_missed_peak(&replay, ledger->accounts[i]);
    for (size_t i = 0; i < replay.by_line.rows.count; i++)
        if (order[i]->detail.tally.allocs)
            *ARRAY_PUSH(&detail->memories.items[order[i]->account]->lines) = order[i]->detail;

    free(order);
    free(replay.rows);
    free(replay.states);
    by_line_clear(&replay.by_line);
}
