#include "tools/analysis/history/once_a_step.h"

#include "base/hash.h"
#include "base/units.h"

enum {
    SAMPLE_STEPS = 32,
    MIN_EVIDENCE = 10, /* of many random sizes, one may come just once in fewer steps by chance */
    BRIEF_DIVISOR = 4, /* a block that lasts for less of a step is brief */
};

struct runs {
    uint64_t before, since; /* allocations, on either side of the first boundary */
    uint64_t last_step;
    bool ruled_out;
};

static struct runs *note_run(struct addr_map *all, uint64_t origin, uint64_t size,
                             uint64_t boundaries)
{
    struct runs *runs = must(addr_map_put(all, hash_word(hash_word(HASH_SEED, origin), size) >> 1));
    runs->ruled_out |= boundaries && runs->last_step == boundaries;
    runs->last_step = boundaries;
    *(boundaries ? &runs->since : &runs->before) += 1;
    return runs;
}

/* The fewest allocations of any that came in `steps` or more, and in none twice; else 0. Clears
 * `all`. */
static uint64_t fewest_runs(struct addr_map *all, uint64_t steps)
{
    uint64_t fewest = UINT64_MAX;
    size_t cursor = 0;
    for (const struct runs *runs; (runs = addr_map_next(all, &cursor));)
        if (!runs->ruled_out && runs->since >= max_u64(1, steps))
            fewest = min_u64(fewest, runs->before + runs->since);
    addr_map_clear(all);
    return fewest == UINT64_MAX ? 0 : fewest;
}

/* A line of the loop that allocates once in every step did so in the earlier ones too. */
uint64_t steps_before_replays(struct history *history, const struct step_site *sites,
                              uint32_t site_count)
{
    bool has_graph = false;
    for (uint32_t i = 0; i < site_count; i++)
        has_graph |= sites[i].watched && sites[i].captured;
    if (!has_graph)
        return 0;

    struct addr_map all = ADDR_MAP_OF(struct runs);
    uint64_t boundaries = 0;
    history_rewind(history);
    for (const struct record *record; (record = history_next(history));) {
        boundaries += record->kind == RECORD_STEP;
        if (record->kind == RECORD_ALLOC && sites[record->site].of_loop)
            note_run(&all, sites[record->site].origin, 0, boundaries);
    }
    return minus_or_zero(fewest_runs(&all, boundaries - 1), history_steps(history)->count);
}

/* Most steps will do, since XLA's allocator at times hands out a larger block than it is asked for.
 * A compiled step has its blocks all at once. Where most are brief, the repeat holds an inner loop,
 * and the size that comes once may be that of an epoch's last batch. */
bool steps_have_own_temporary(struct history *history, const struct step_site *sites)
{
    struct addr_map all = ADDR_MAP_OF(struct runs);
    uint64_t boundaries = 0, most = min_u64(SAMPLE_STEPS + 1, history_steps(history)->boundaries);
    uint64_t mean_allocs = history_steps(history)->mean_allocs, allocs = 0, brief = 0;
    history_rewind(history);
    for (const struct record *record; boundaries < most && (record = history_next(history));) {
        boundaries += record->kind == RECORD_STEP;
        if (record->kind != RECORD_ALLOC || !boundaries || !sites[record->site].watched)
            continue;
        note_run(&all, sites[record->site].origin, record->bytes, boundaries)->ruled_out |=
            record->age > mean_allocs;
        allocs++;
        brief += record->age < mean_allocs / BRIEF_DIVISOR;
    }
    uint64_t steps = max_u64(2 * boundaries / 3, min_u64(boundaries - 1, MIN_EVIDENCE));
    return fewest_runs(&all, steps) > 0 && 2 * brief <= allocs;
}
