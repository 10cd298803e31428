#include "tools/analysis/spikes/ranking.h"

#include <stdlib.h>
#include <string.h>

/* Lines under this share of all that is short-lived at the high are noise. */
enum { NOISE_DIVISOR = 200 };

struct ranked_account {
    struct running_max total, floor;
    uint64_t short_bytes;
    uint64_t top_step; /* the highest whole step so far, counted from 1 */
    uint64_t highs;    /* how often this step's high, or an earlier step's, has risen */
};

struct row_state {
    const struct line_row *row;
    uint64_t short_bytes;
    /* As in the ledger: what it had at the high, saved when it first changes after it. */
    uint64_t saved_bytes, saved_at_highs;
    /* This step's largest, and the account's total at it; then the same over whole steps. */
    uint64_t open_most, open_total, most_bytes, total_bytes;
    double sum_at_highs;
    uint64_t at_top_bytes, top_step; /* at the high of that step, which may be the top no longer */
    bool active;

    uint64_t at_high_bytes;
    uint64_t hidden_bytes; /* what it would add to the high, once the higher ones are gone */
};

struct ranker {
    struct by_line *by_line;
    struct ranked_account *accounts;
    struct row_state *rows;
    ARRAY_OF(struct row_state *) active; /* rows that have short-lived blocks in this step */
    uint64_t whole_steps;
};

struct step_cursor step_cursor_of(const struct history *history)
{
    return (struct step_cursor){.has_steps = history_steps(history)->mean_allocs > 0};
}

bool ends_interval(struct step_cursor *cursor, const struct record *record, bool *whole_step)
{
    *whole_step = record ? cursor->intact : !cursor->has_steps;
    if (record && record->kind == RECORD_SUMMARY)
        cursor->intact = false;
    if (!record || record->kind != RECORD_STEP || !cursor->has_steps)
        return !record;
    cursor->intact = true;
    return true;
}

static uint64_t at_high(const struct ranker *ranker, const struct row_state *state)
{
    return state->saved_at_highs == ranker->accounts[state->row->account].highs
               ? state->saved_bytes
               : state->short_bytes;
}

static void note_short_lived(struct ranker *ranker, struct row_state *state,
                             const struct record *record)
{
    struct ranked_account *account = &ranker->accounts[state->row->account];
    state->saved_bytes = at_high(ranker, state);
    state->saved_at_highs = account->highs;
    uint64_t bytes = record->bytes;
    state->short_bytes += record->kind == RECORD_ALLOC ? bytes : -bytes;
    account->short_bytes += record->kind == RECORD_ALLOC ? bytes : -bytes;
    if (record->kind == RECORD_ALLOC) {
        state->open_most = max_u64(state->open_most, state->short_bytes);
        state->open_total =
            max_u64(state->open_total, ranker->by_line->account_bytes[state->row->account]);
    }
    if (!state->active)
        *ARRAY_PUSH(&ranker->active) = state;
    state->active = true;
}

static void note_total(struct ranker *ranker, uint32_t index)
{
    struct ranked_account *account = &ranker->accounts[index];
    uint64_t total = ranker->by_line->account_bytes[index];
    account->highs += total > account->total.open_bytes;
    high_raise(&account->total, total);
    high_raise(&account->floor, total - account->short_bytes);
}

static void count_step(const struct ranker *ranker, struct row_state *state)
{
    state->sum_at_highs += (double)at_high(ranker, state);
    state->most_bytes = max_u64(state->most_bytes, state->open_most);
    state->total_bytes = max_u64(state->total_bytes, state->open_total);
    if (ranker->accounts[state->row->account].top_step == ranker->whole_steps) {
        state->top_step = ranker->whole_steps;
        state->at_top_bytes = at_high(ranker, state);
    }
}

static void close_interval(struct ranker *ranker, bool whole_step)
{
    ranker->whole_steps += whole_step;
    for (uint32_t i = 0; whole_step && i < ranker->by_line->ledger->account_count; i++)
        if (ranker->accounts[i].total.open_bytes > ranker->accounts[i].total.high.step_bytes)
            ranker->accounts[i].top_step = ranker->whole_steps;

    size_t kept = 0;
    FOR_EACH (active, &ranker->active) {
        struct row_state *state = *active;
        if (whole_step)
            count_step(ranker, state);
        state->open_most = state->open_total = 0;
        state->active = state->short_bytes != 0;
        if (state->active)
            ranker->active.items[kept++] = state;
    }
    ranker->active.count = kept;
    for (uint32_t i = 0; i < ranker->by_line->ledger->account_count; i++) {
        high_close(&ranker->accounts[i].total, whole_step);
        high_close(&ranker->accounts[i].floor, whole_step);
        note_total(ranker, i);
    }
}

static void replay(struct ranker *ranker, struct history *history, uint64_t short_age)
{
    struct step_cursor cursor = step_cursor_of(history);
    by_line_rewind(ranker->by_line, history);
    const struct record *record;
    do {
        bool whole_step;
        record = history_next(history);
        if (ends_interval(&cursor, record, &whole_step)) {
            close_interval(ranker, whole_step);
            continue;
        }
        uint32_t row = by_line_apply(ranker->by_line, record);
        if (row != NO_ROW && is_short_lived(record, short_age))
            note_short_lived(ranker, &ranker->rows[row], record);
        if (row != NO_ROW && record->kind == RECORD_ALLOC)
            note_total(ranker, ranker->rows[row].row->account);
    } while (record);
}

static void weigh(const struct ranker *ranker, struct row_state *state)
{
    const struct ranked_account *account = &ranker->accounts[state->row->account];
    uint64_t floor_bytes = account->floor.high.step_bytes;
    state->at_high_bytes = (uint64_t)(state->sum_at_highs / (double)ranker->whole_steps);
    state->hidden_bytes =
        min_u64(state->most_bytes, minus_or_zero(state->total_bytes, floor_bytes));
    uint64_t noise_bytes = (account->total.high.step_bytes - floor_bytes) / NOISE_DIVISOR;
    if (state->top_step != account->top_step || state->at_top_bytes < noise_bytes)
        state->at_top_bytes = 0;
    if (state->at_high_bytes < noise_bytes)
        state->at_high_bytes = 0;
    if (state->hidden_bytes < noise_bytes)
        state->hidden_bytes = 0;
}

/* A line's bytes at the highest step's peak bound how far that can fall without it. */
static int by_rank(const void *left, const void *right)
{
    const struct row_state *a = left, *b = right;
    if (a->at_top_bytes != b->at_top_bytes)
        return LARGER_FIRST(a->at_top_bytes, b->at_top_bytes);
    if (a->at_high_bytes != b->at_high_bytes)
        return LARGER_FIRST(a->at_high_bytes, b->at_high_bytes);
    if (a->hidden_bytes != b->hidden_bytes)
        return LARGER_FIRST(a->hidden_bytes, b->hidden_bytes);
    return strcmp(a->row->line->name, b->row->line->name);
}

void spikes_rank(struct by_line *by_line, struct history *history, uint64_t short_age,
                 struct account_spikes *accounts)
{
    size_t row_count = by_line->rows.count, account_count = by_line->ledger->account_count;
    struct ranker ranker = {.by_line = by_line,
                            .accounts = must_calloc(account_count, sizeof *ranker.accounts),
                            .rows = must_calloc(row_count, sizeof *ranker.rows)};
    for (size_t i = 0; i < row_count; i++)
        ranker.rows[i].row = &by_line->rows.items[i];
    replay(&ranker, history, short_age);

    for (size_t i = 0; i < account_count; i++) {
        accounts[i].high = ranker.accounts[i].total.high;
        accounts[i].floor = ranker.accounts[i].floor.high;
    }
    for (size_t i = 0; i < row_count; i++)
        weigh(&ranker, &ranker.rows[i]);
    qsort(ranker.rows, row_count, sizeof *ranker.rows, by_rank);
    for (const struct row_state *state = ranker.rows; state < ranker.rows + row_count; state++) {
        struct account_spikes *account = &accounts[state->row->account];
        if ((state->at_top_bytes || state->at_high_bytes || state->hidden_bytes) &&
            account->lines.count < MAX_SPIKES)
            *ARRAY_PUSH(&account->lines) =
                (struct spike){state->row->line, .at_high_bytes = state->at_high_bytes};
    }
    free((void *)ranker.active.items);
    free(ranker.rows);
    free(ranker.accounts);
}
