#include "tools/replay/compare.h"

#include <pthread.h>

#include "base/macros.h"
#include "base/units.h"
#include "tools/runs/parallel.h"

/* Leaving the default has a price (docs/promises.md lists it), so the gain must be clear. */
#define CLEAR_SAVING_BYTES (64 * MIB)
enum { CLEAR_SAVING_SHARE = 10, CLEAR_CALL_RATIO = 4, CALLS_WORTH_SAVING = 1000 };

/* The default first, then in the order of preference. */
static const struct {
    enum pool_kind pool;
    enum plan_mode plan;
    const char *setting;
} policies[] = {
    {POOL_AUTO, PLAN_OFF, "MEMPOOL_POOL=auto"},   {POOL_FINE, PLAN_OFF, "MEMPOOL_POOL=fine"},
    {POOL_ARENA, PLAN_OFF, "MEMPOOL_POOL=arena"}, {POOL_ARENA, PLAN_AUTO, "MEMPOOL_PLAN=auto"},
    {POOL_ROUND, PLAN_OFF, "MEMPOOL_POOL=round"}, {POOL_NAIVE, PLAN_OFF, "MEMPOOL_POOL=naive"},
    {POOL_OFF, PLAN_OFF, "MEMPOOL_POOL=off"},
};

struct comparison comparison_of(const struct options *options, bool every_policy)
{
    struct comparison comparison = {0};
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        if (!every_policy &&
            (policies[i].pool != options->pool || policies[i].plan != options->plan))
            continue;
        struct candidate *candidate = &comparison.candidates[comparison.count++];
        const char *name = policies[i].plan ? "plan" : pool_kind_name(policies[i].pool);
        *candidate = (struct candidate){name, policies[i].setting, .options = *options};
        candidate->options.plan = policies[i].plan;
        candidate->options.pool = policies[i].pool;
    }
    return comparison;
}

static pthread_mutex_t totals_lock = PTHREAD_MUTEX_INITIALIZER;

struct replay_job {
    struct comparison *comparison;
    const sequence_list *sequences;
};

static void run_candidate(size_t index, void *context)
{
    const struct replay_job *job = context;
    struct candidate *candidate = &job->comparison->candidates[index];
    FOR_EACH (sequence, job->sequences) {
        struct outcome outcome = simulate_and_find_limit(sequence, &candidate->options);
        pthread_mutex_lock(&totals_lock);
        outcome_add(&candidate->outcome, &outcome);
        pthread_mutex_unlock(&totals_lock);
    }
}

static void note_trace(struct comparison *comparison, const struct trace *trace)
{
    pthread_mutex_lock(&totals_lock);
    comparison->gap_count += trace->gap_count;
    for (uint32_t i = 0; i < trace->ledger->account_count; i++) {
        const struct account *account = trace->ledger->accounts[i];
        if (account->memory != MEMORY_DEVICE)
            continue;
        comparison->has_tensors |= account->tallies[LEVEL_TENSOR].allocs > 0;
        comparison->recorded_held_bytes =
            max_u64(comparison->recorded_held_bytes, account_peak(account, LEVEL_HELD));
    }
    pthread_mutex_unlock(&totals_lock);
}

static void compare_on_trace(struct reading *reading, void *context)
{
    struct comparison *comparison = context;
    sequence_list sequences = {0};
    sequences_from_trace(&sequences, reading, comparison->tensors);
    note_trace(comparison, &reading->trace);
    parallel_for(comparison->count, run_candidate, &(struct replay_job){comparison, &sequences});
    sequences_clear(&sequences);
}

bool compare(struct comparison *comparison, const struct replay_source *source)
{
    if (!source->csv)
        return run_analyse(&source->run, compare_on_trace, comparison);
    sequence_list sequences = {0};
    bool read = sequences_from_csv(&sequences, source->csv, source->name);
    if (read)
        parallel_for(comparison->count, run_candidate,
                     &(struct replay_job){comparison, &sequences});
    sequences_clear(&sequences);
    return read;
}

static uint64_t clear_margin(uint64_t held_bytes)
{
    return max_u64(held_bytes / CLEAR_SAVING_SHARE, CLEAR_SAVING_BYTES);
}

static struct advice case_for(const struct candidate *candidate, const struct outcome *usual)
{
    const struct outcome *other = &candidate->outcome;
    if (usual->refused_bytes)
        return (struct advice){candidate->setting, REASON_FITS, 0};
    uint64_t margin = clear_margin(usual->peak_held_bytes);
    uint64_t saving = minus_or_zero(usual->peak_held_bytes, other->peak_held_bytes);
    uint64_t more_calls = minus_or_zero(other->driver_allocs, usual->driver_allocs);
    if (saving >= margin &&
        more_calls <= max_u64(usual->allocs / CLEAR_SAVING_SHARE, CALLS_WORTH_SAVING))
        return (struct advice){candidate->setting, REASON_LESS_MEMORY, saving};
    if (other->peak_held_bytes <= usual->peak_held_bytes + margin &&
        other->driver_allocs * CLEAR_CALL_RATIO + CALLS_WORTH_SAVING <= usual->driver_allocs)
        return (struct advice){candidate->setting, REASON_FEWER_CALLS,
                               usual->driver_allocs - other->driver_allocs};
    return (struct advice){0};
}

/* By default tensors stay in PyTorch's cache, so compare the arena with what the run held. */
static struct advice recommend_for_tensors(const struct comparison *comparison)
{
    const struct candidate *arena = comparison->candidates;
    while (arena->options.pool != POOL_ARENA)
        arena++;
    uint64_t recorded = comparison->recorded_held_bytes;
    uint64_t saving = minus_or_zero(recorded, arena->outcome.peak_held_bytes);
    bool default_fits = recorded <= arena->options.limit_bytes;
    if (!arena->outcome.refused_bytes && (saving >= clear_margin(recorded) || !default_fits))
        return (struct advice){"mempool run --replace-torch-allocator", REASON_LESS_MEMORY, saving};
    return (struct advice){.setting = default_fits ? comparison->candidates[0].setting : NULL};
}

struct advice recommend(const struct comparison *comparison)
{
    if (comparison->tensors && comparison->has_tensors)
        return recommend_for_tensors(comparison);
    const struct candidate *usual = &comparison->candidates[0];
    for (const struct candidate *other = usual + 1; other < usual + comparison->count; other++) {
        struct advice advice = case_for(other, &usual->outcome);
        if (advice.setting && !other->outcome.refused_bytes)
            return advice;
    }
    return (struct advice){.setting = usual->outcome.refused_bytes ? NULL : usual->setting};
}
