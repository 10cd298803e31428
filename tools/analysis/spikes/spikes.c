/* The second replay follows, for every ranked line and function at once, the total without it. */
#include "tools/analysis/spikes/spikes.h"

#include <stdlib.h>
#include <string.h>

#include "tools/analysis/spikes/ranking.h"

enum {
    /* Activations live for much of a step, while the temporaries of a statement or two live for a
     * few allocations, however short the step. */
    STEP_SHARE_DIVISOR = 4,
    FEW_ALLOCS = 16,
    UNRANKED = MAX_SPIKES,
};

struct what_if {
    uint64_t short_bytes;
    struct running_max without;
};

struct account_replay {
    struct account_spikes *spikes;
    struct what_if lines[MAX_SPIKES + 1], functions[MAX_SPIKES + 1]; /* the last is UNRANKED */
    struct running_max without_above[MAX_SPIKES];
};

struct row_ranks {
    uint8_t line, function; /* ranks in its account */
    bool has_short_lived;
};

static uint64_t short_age_of(const struct steps *steps)
{
    if (!steps->mean_allocs)
        return FEW_ALLOCS;
    return max_u64(steps->mean_allocs / STEP_SHARE_DIVISOR,
                   min_u64(FEW_ALLOCS, steps->mean_allocs - 1));
}

static size_t function_rank(const struct account_spikes *spikes, const struct line *line)
{
    FOR_EACH (function, &spikes->functions)
        if (strcmp(function->line->function, line->function) == 0 &&
            strcmp(function->line->file, line->file) == 0)
            return function - spikes->functions.items;
    return UNRANKED;
}

static size_t line_rank(const struct account_spikes *spikes, const struct line *line)
{
    FOR_EACH (spike, &spikes->lines)
        if (spike->line == line)
            return spike - spikes->lines.items;
    return UNRANKED;
}

static void list_functions(struct account_spikes *spikes)
{
    spikes->functions.count = 0;
    FOR_EACH (spike, &spikes->lines)
        if (*spike->line->function && function_rank(spikes, spike->line) == UNRANKED)
            ARRAY_PUSH(&spikes->functions)->line = spike->line;
}

static void raise_all(struct account_replay *state, uint64_t total)
{
    if (total <= state->spikes->floor.step_bytes) /* nothing comes out lower than the floor */
        return;
    uint64_t above = 0;
    for (size_t i = 0; i < state->spikes->lines.count; i++) {
        above += state->lines[i].short_bytes;
        high_raise(&state->lines[i].without, total - state->lines[i].short_bytes);
        high_raise(&state->without_above[i], total - above);
    }
    for (size_t i = 0; i < state->spikes->functions.count; i++)
        high_raise(&state->functions[i].without, total - state->functions[i].short_bytes);
}

static void close_all(struct account_replay *state, bool whole_step)
{
    for (size_t i = 0; i < state->spikes->lines.count; i++) {
        high_close(&state->lines[i].without, whole_step);
        high_close(&state->without_above[i], whole_step);
        high_close(&state->functions[i].without, whole_step);
    }
}

static void note_short_lived(struct account_replay *state, struct row_ranks *row,
                             const struct record *record)
{
    uint64_t bytes = record->bytes;
    state->lines[row->line].short_bytes += record->kind == RECORD_ALLOC ? bytes : -bytes;
    state->functions[row->function].short_bytes += record->kind == RECORD_ALLOC ? bytes : -bytes;
    if (!row->has_short_lived && row->function != UNRANKED)
        state->spikes->functions.items[row->function].line_count++;
    row->has_short_lived = true;
}

static void replay(struct by_line *by_line, struct history *history, uint64_t short_age,
                   struct account_replay *replays, struct row_ranks *rows)
{
    struct step_cursor cursor = step_cursor_of(history);
    by_line_rewind(by_line, history);
    const struct record *record;
    do {
        bool whole_step;
        record = history_next(history);
        if (ends_interval(&cursor, record, &whole_step)) {
            for (uint32_t i = 0; i < by_line->ledger->account_count; i++) {
                close_all(&replays[i], whole_step);
                raise_all(&replays[i], by_line->account_bytes[i]);
            }
            continue;
        }
        uint32_t row = by_line_apply(by_line, record);
        if (row == NO_ROW)
            continue;
        uint32_t account = by_line->rows.items[row].account;
        if (is_short_lived(record, short_age))
            note_short_lived(&replays[account], &rows[row], record);
        if (record->kind == RECORD_ALLOC)
            raise_all(&replays[account], by_line->account_bytes[account]);
    } while (record);
}

static struct high at_least(const struct running_max *rising, struct high floor)
{
    return (struct high){max_u64(rising->high.step_bytes, floor.step_bytes),
                         max_u64(rising->high.run_bytes, floor.run_bytes)};
}

static int lowest_without_first(const void *left, const void *right)
{
    const struct function_spike *a = left, *b = right;
    int order = SMALLER_FIRST(a->without.step_bytes, b->without.step_bytes);
    order = order ? order : strcmp(a->line->file, b->line->file);
    return order ? order : strcmp(a->line->function, b->line->function);
}

static void conclude(const struct account_replay *state)
{
    struct account_spikes *spikes = state->spikes;
    for (size_t i = 0; i < spikes->lines.count; i++) {
        spikes->lines.items[i].without = at_least(&state->lines[i].without, spikes->floor);
        spikes->lines.items[i].without_above = at_least(&state->without_above[i], spikes->floor);
    }
    for (size_t i = 0; i < spikes->functions.count; i++)
        spikes->functions.items[i].without = at_least(&state->functions[i].without, spikes->floor);
    ARRAY_SORT(&spikes->functions, lowest_without_first);
}

static void replay_without(struct by_line *by_line, struct history *history, uint64_t short_age,
                           struct account_spikes *accounts)
{
    uint32_t account_count = by_line->ledger->account_count;
    struct account_replay *replays = must_calloc(account_count, sizeof *replays);
    for (uint32_t i = 0; i < account_count; i++) {
        replays[i].spikes = &accounts[i];
        list_functions(&accounts[i]);
    }
    struct row_ranks *rows = must_calloc(by_line->rows.count, sizeof *rows);
    for (size_t i = 0; i < by_line->rows.count; i++) {
        const struct line_row *row = &by_line->rows.items[i];
        rows[i].line = line_rank(&accounts[row->account], row->line);
        rows[i].function = function_rank(&accounts[row->account], row->line);
    }
    replay(by_line, history, short_age, replays, rows);
    for (uint32_t i = 0; i < account_count; i++)
        conclude(&replays[i]);
    free(rows);
    free(replays);
}

bool is_multiline_function(const struct function_spike *function)
{
    return function->line_count > 1 && strcmp(function->line->function, "<module>") != 0;
}

static bool outranks(const struct account_spikes *account, const struct spike *a,
                     const struct spike *b)
{
    bool a_leads = account->led_by_function && function_rank(account, a->line) == 0;
    bool b_leads = account->led_by_function && function_rank(account, b->line) == 0;
    return a_leads != b_leads ? a_leads : a->without.step_bytes < b->without.step_bytes;
}

/* Ties keep their order. Returns whether any line moved. */
static bool sort_lines(struct account_spikes *account)
{
    bool moved = false;
    FOR_EACH (spike, &account->lines) {
        struct spike taken = *spike, *place = spike;
        for (; place > account->lines.items && outranks(account, &taken, place - 1); place--)
            *place = place[-1];
        *place = taken;
        moved |= place != spike;
    }
    return moved;
}

static bool rank_by_fall(struct account_spikes *account)
{
    bool moved = sort_lines(account);
    const struct function_spike *function = account->functions.items;
    const struct spike *line = account->lines.items;
    account->led_by_function = account->functions.count && is_multiline_function(function) &&
                               function_rank(account, line->line) != 0 &&
                               function->without.step_bytes < line->without.step_bytes;
    return sort_lines(account) || moved;
}

static void find_stacks(const struct by_line *by_line, struct account_spikes *accounts)
{
    const struct ledger *ledger = by_line->ledger;
    uint64_t *most_bytes = must_calloc(by_line->rows.count, sizeof *most_bytes);
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        uint32_t row = by_line->row_of_site[i];
        uint64_t bytes = minus_or_zero(site->tally.sum_bytes, site->live.bytes);
        if (row == NO_ROW || bytes <= most_bytes[row])
            continue;
        most_bytes[row] = bytes;
        size_t rank = line_rank(&accounts[site->account], by_line->rows.items[row].line);
        if (rank != UNRANKED)
            accounts[site->account].lines.items[rank].stack = site->stack;
    }
    free(most_bytes);
}

/* Cached casts last for a whole forward pass, and cuDNN searches only in the warm-up, so neither
 * ranks by its short-lived blocks. */
static void find_mechanisms(struct spikes *spikes, struct reading *reading)
{
    mechanism_findings all = {0};
    for (uint32_t i = 0; i < reading->trace.ledger->account_count; i++)
        mechanisms_at_peak(&all, reading, reading->trace.ledger->accounts[i]);
    FOR_EACH (finding, &all)
        if (finding->mechanism->is_transient)
            *ARRAY_PUSH(&spikes->mechanisms) = *finding;
    free(all.items);
}

struct spikes spikes_find(struct reading *reading, struct history *history)
{
    const struct ledger *ledger = reading->trace.ledger;
    struct spikes spikes = {outline_of(reading, history),
                            .short_age = short_age_of(history_steps(history))};
    struct account_spikes *accounts = must_calloc(ledger->account_count, sizeof *accounts);
    lines_choose(reading);
    struct by_line by_line = by_line_make(reading, split_line_of);
    spikes_rank(&by_line, history, spikes.short_age, accounts);
    replay_without(&by_line, history, spikes.short_age, accounts);
    bool moved = false;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        moved |= rank_by_fall(&accounts[i]);
    if (moved) /* other lines are now above each */
        replay_without(&by_line, history, spikes.short_age, accounts);
    find_stacks(&by_line, accounts);
    find_mechanisms(&spikes, reading);
    by_line_clear(&by_line);

    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        accounts[i].place = place_of(account);
        accounts[i].peak_bytes = account_main_peak(account);
        if (accounts[i].peak_bytes || accounts[i].lines.count)
            *ARRAY_PUSH(&spikes.accounts) = accounts[i];
    }
    free(accounts);
    ARRAY_SORT(&spikes.accounts, place_compare);
    return spikes;
}

void spikes_name_stacks(struct spikes *spikes, struct reading *reading)
{
    FOR_EACH (account, &spikes->accounts)
        FOR_EACH (spike, &account->lines)
            spike->frames = frames_of(reading, spike->stack, true);
}

void spikes_clear(struct spikes *spikes)
{
    FOR_EACH (account, &spikes->accounts) {
        FOR_EACH (spike, &account->lines)
            free(spike->frames.items);
        free(account->lines.items);
        free(account->functions.items);
    }
    free(spikes->accounts.items);
    free(spikes->mechanisms.items);
    free(spikes->outline.gaps.items);
}
