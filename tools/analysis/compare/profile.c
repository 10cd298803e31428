#include "tools/analysis/compare/profile.h"

#include <stdlib.h>

#include "tools/runs/grouping.h"

static struct place_profile *open_place(struct profile *profile, const struct account *account)
{
    struct place place = place_of(account);
    FOR_EACH (known, &profile->places)
        if (place_compare(&known->place, &place) == 0)
            return known;
    struct place_profile *added = ARRAY_PUSH(&profile->places);
    *added = (struct place_profile){place, .line_index = ADDR_MAP_OF(size_t)};
    return added;
}

static struct line_profile *open_line(struct place_profile *place, const struct line *line)
{
    size_t *number = must(addr_map_put(&place->line_index, (uintptr_t)line));
    if (!*number) {
        ARRAY_PUSH(&place->lines)->line = line;
        *number = place->lines.count;
    }
    return &place->lines.items[*number - 1];
}

/* A tie goes to the earlier process, so that the result doesn't depend on thread timing. */
static bool overtakes(uint64_t bytes, const struct process *process, uint64_t best_bytes,
                      const struct process *best)
{
    return !best || bytes > best_bytes || (bytes == best_bytes && process < best);
}

static void add_peaks(struct place_profile *place, struct reading *reading,
                      const struct account *account)
{
    enum level main_level = account_main_level(account);
    uint64_t *peaks = place->peak_bytes;
    if (overtakes(account_peak(account, main_level), reading->process, peaks[LEVEL_USED],
                  place->highest)) {
        free(place->at_peak.items);
        place->at_peak = lines_at_peak(reading, account, main_level);
        place->categories = *categories_of_account(reading->categories, account->index);
        place->highest = reading->process;
        peaks[LEVEL_USED] = account_peak(account, main_level);
    }
    if (overtakes(account_peak(account, LEVEL_HELD), reading->process, peaks[LEVEL_HELD],
                  place->holds_most)) {
        free(place->at_held_peak.items);
        place->at_held_peak = lines_at_peak(reading, account, LEVEL_HELD);
        place->holds_most = reading->process;
    }
    if (overtakes(account_peak(account, LEVEL_PROCESS), reading->process, peaks[LEVEL_PROCESS],
                  place->largest)) {
        free(place->process_peak.lines.items);
        place->process_peak = process_peak_find(reading, account);
        place->largest = reading->process;
        peaks[LEVEL_PROCESS] = account_peak(account, LEVEL_PROCESS);
    }
    for (int level = 0; level < BLOCK_LEVELS; level++) {
        peaks[level] = max_u64(peaks[level], account_peak(account, level));
        tally_add(&place->tallies[level], &account->tallies[level]);
    }
}

static void add_groups(struct place_profile *place, group_tallies groups)
{
    FOR_EACH (group, &groups)
        tally_add(&open_line(place, group->group)->tally, &group->tally);
    free(groups.items);
}

static void profile_add(struct profile *profile, struct reading *reading)
{
    const struct ledger *ledger = reading->trace.ledger;
    struct by_line by_line = by_line_make(reading, line_of); /* slow, so not under the lock */
    categories_finish(reading->categories, &reading->trace);
    bool has_own_tallies = reading->grouping && reading->grouping->tallies;
    pthread_mutex_lock(&profile->lock);
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        struct place_profile *place = open_place(profile, ledger->accounts[i]);
        add_peaks(place, reading, ledger->accounts[i]);
        if (has_own_tallies)
            add_groups(place, reading->grouping->tallies(reading, ledger->accounts[i]));
    }
    for (uint32_t i = 0; i < ledger->site_count && !has_own_tallies; i++) {
        const struct site *site = &ledger->sites[i];
        if (by_line.row_of_site[i] == NO_ROW || !site->tally.allocs)
            continue;
        const struct line *line = by_line.rows.items[by_line.row_of_site[i]].line;
        tally_add(&open_line(open_place(profile, ledger->accounts[site->account]), line)->tally,
                  &site->tally);
    }
    pthread_mutex_unlock(&profile->lock);
    by_line_clear(&by_line);
}

static void profile_finish(struct profile *profile)
{
    ARRAY_SORT(&profile->places, place_compare);
    FOR_EACH (place, &profile->places)
        FOR_EACH (amount, &place->at_peak)
            open_line(place, amount->line)->at_peak_bytes = amount->bytes;
}

struct profile_pass {
    struct profile *profile;
    analysis_fn *other;
    void *context;
};

static void read_and_add(struct reading *reading, void *context)
{
    const struct profile_pass *pass = context;
    if (pass->other)
        pass->other(reading, pass->context);
    reading_finish(reading);
    profile_add(pass->profile, reading);
}

bool profile_read(struct profile *profile, const struct run *run, analysis_fn *other, void *context)
{
    struct profile_pass pass = {profile, other, context};
    bool readable = ranks_compare_beside(&profile->compared, run, read_and_add, &pass);
    profile_finish(profile);
    return readable;
}

void profile_clear(struct profile *profile)
{
    FOR_EACH (place, &profile->places) {
        free(place->at_peak.items);
        free(place->at_held_peak.items);
        free(place->process_peak.lines.items);
        free(place->lines.items);
        addr_map_clear(&place->line_index);
    }
    free(profile->places.items);
    compared_run_clear(&profile->compared);
}

const struct place_profile *profile_highest(const struct profile *profile, memory_set memories,
                                            enum level level)
{
    const struct place_profile *highest = NULL;
    FOR_EACH (place, &profile->places)
        if ((memories & MEMORY_BIT(place->place.memory)) &&
            (!highest || place->peak_bytes[level] > highest->peak_bytes[level]))
            highest = place;
    return highest;
}
