#include "pool/live_plan/learner.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "pool/steps/repeat.h"

enum {
    MAX_HISTORY = 1 << 20, /* 16 MiB; it then starts afresh */
    TRY_GROWTH_SHARE = 4,  /* tries are a quarter of the history apart, so their cost is linear */
    REPEATED_SHARE = 3,    /* a loop over layers ends before it is a third of the history */
};

/* Shared by the learner and the planning thread. Each releases it once, and the second frees it. */
struct planning_job {
    struct step_input input;
    struct step_plan *plan;
    atomic_bool released; /* by one of the two; it also cancels the planner */
};

struct learner {
    struct repeat *repeat;
    struct past_alloc *history;
    size_t count, capacity;
    uint64_t min_allocs, next_try;
    struct planning_job *job;
};

struct learner *learner_create(uint64_t min_allocs)
{
    struct learner *learner = calloc(1, sizeof *learner);
    if (learner)
        learner->min_allocs = min_u64(min_allocs, MAX_HISTORY / 2);
    return learner;
}

static void free_job(struct planning_job *job)
{
    step_plan_destroy(job->plan);
    free(job->input.history);
    free(job->input.existing);
    free(job);
}

static void release_job(struct planning_job *job)
{
    if (atomic_exchange(&job->released, true))
        free_job(job);
}

void learner_destroy(struct learner *learner)
{
    if (!learner)
        return;
    if (learner->job)
        release_job(learner->job);
    repeat_destroy(learner->repeat);
    free(learner->history);
    free(learner);
}

static void restart(struct learner *learner)
{
    repeat_destroy(learner->repeat);
    learner->repeat = repeat_create();
    learner->count = 0;
    learner->next_try = learner->min_allocs;
}

static bool has_room(struct learner *learner)
{
    return learner->count < MAX_HISTORY &&
           GROW_TO_HOLD(learner->history, learner->capacity, learner->count, 1);
}

void learner_note_alloc(struct learner *learner, uint64_t bytes, uint64_t live_bytes)
{
    if (!has_room(learner) || !learner->repeat)
        restart(learner);
    if (!learner->repeat || !learner->history)
        return;
    learner->history[learner->count++] =
        (struct past_alloc){bytes, 0, (uint32_t)(live_bytes / KIB)};
    repeat_alloc(learner->repeat, &(struct repeat_alloc){.size = bytes, .live_bytes = live_bytes});
}

void learner_note_free(struct learner *learner, uint64_t lifetime)
{
    if (lifetime <= learner->count)
        learner->history[learner->count - lifetime].lifetime = lifetime;
    if (learner->repeat)
        repeat_free(learner->repeat, lifetime - 1);
}

struct step_plan *learner_take_plan(struct learner *learner, uint64_t *observed)
{
    struct planning_job *job = learner->job;
    if (LIKELY(!job || !job->released))
        return NULL;
    struct step_plan *plan = job->plan;
    *observed = job->input.history_count;
    job->plan = NULL;
    free_job(job);
    learner->job = NULL;
    return plan;
}

/* Counts the live large blocks, and lists them too unless `out` is NULL. */
static size_t list_existing(const struct arena *arena, uint64_t serial, struct existing_block *out)
{
    size_t count = 0;
    for (const struct spans *zone = &arena->zones[ZONE_LARGE]; zone < arena->zones + ZONES;
         zone++) {
        for (const struct span *span = &zone->edge; (span = span_after(span)) != &zone->edge;) {
            if (span->kind == SPAN_LIVE && out)
                out[count] = (struct existing_block){span_range(span),
                                                     chunks_under(&arena->chunks, span_range(span)),
                                                     serial - span->serial};
            count += span->kind == SPAN_LIVE;
        }
    }
    return count;
}

static struct planning_job *make_job(const struct learner *learner, const struct arena *arena,
                                     uint64_t serial, uint64_t allocs_per_step)
{
    struct planning_job *job = calloc(1, sizeof *job);
    if (!job)
        return NULL;
    struct step_input *input = &job->input;
    *input = (struct step_input){
        .history = malloc(learner->count * sizeof *input->history),
        .history_count = learner->count,
        .min_repeated = max_u64(2 * allocs_per_step, learner->count / REPEATED_SHARE),
        .existing = calloc(list_existing(arena, serial, NULL) + 1, sizeof *input->existing),
        .zone = {arena->addr + ZONE_PLANNED * arena->zone_bytes, arena->zone_bytes},
    };
    if (!input->history || !input->existing) {
        free_job(job);
        return NULL;
    }
    memcpy(input->history, learner->history, learner->count * sizeof *input->history);
    input->existing_count = list_existing(arena, serial, input->existing);
    return job;
}

static void run_job(void *argument)
{
    struct planning_job *job = argument;
    job->plan = step_plan_make(&job->input, &job->released);
    release_job(job);
}

void learner_try(struct learner *learner, const struct arena *arena, uint64_t serial)
{
    if (LIKELY(learner->count <= learner->next_try) || learner->job)
        return;
    learner->next_try = learner->count + learner->count / TRY_GROWTH_SHARE;
    struct repeat_found found;
    struct planning_job *job = repeat_pick_anchor(learner->repeat, &found)
                                   ? make_job(learner, arena, serial, found.allocs_per_step)
                                   : NULL;
    learner->job = job;
    const struct pool *pool = &arena->pool;
    if (job && !pool->backend.start_thread)
        run_job(job);
    else if (job && !pool->backend.start_thread(pool->user, run_job, job))
        release_job(job); /* no thread started, so release it on its behalf */
}
