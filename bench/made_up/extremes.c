/* Jobs with very many of one thing. */
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/macros.h"
#include "base/units.h"
#include "bench/made_up/job.h"
#include "bench/made_up/shapes.h"
#include "tools/alloc.h"

enum {
    FRAMES = 12,
    NATIVE_FRAMES = 8,
    CODE_BYTES = 256 * 1024, /* the command has at least this much */
    SOME = 10000,            /* stacks or tensors, where they aren't the point */
};

static uint64_t any_size(void)
{
    return (1 + job_random(256)) * KIB;
}

static uint32_t stack_at(uint32_t line, uint32_t native)
{
    return catalog_add_stack(&job_catalog, job_python("main", line, FRAMES, FRAMES), native);
}

/* The tensor that was in the slot goes. */
static void replace(struct tensor *slot, uint32_t stack)
{
    struct tensor old = *slot;
    *slot = job_tensor((struct event){.size = any_size(), .stack = stack});
    if (old.size)
        job_drop(old);
}

/* The native frames are in whichever program reads the trace, which has symbols. */
void shape_stacks(uint64_t count)
{
    static struct tensor live[SOME];
    uint32_t module = catalog_add_module(&job_catalog, "/proc/self/exe", "");
    for (uint64_t i = 0; i < count; i++) {
        struct native_frame frames[NATIVE_FRAMES];
        for (size_t depth = 0; depth < NATIVE_FRAMES; depth++)
            frames[depth] = (struct native_frame){job_random(CODE_BYTES / 64) * 64, module};
        replace(&live[i % SOME],
                stack_at(i + 1, catalog_add_native(&job_catalog, frames, NATIVE_FRAMES)));
    }
}

void shape_deep(uint64_t count)
{
    struct tensor *live = must_calloc(count, sizeof *live);
    for (uint64_t i = 0; i < count; i++)
        catalog_add_stack(&job_catalog,
                          job_python("main", i + 1, CATALOG_MAX_FRAMES, CATALOG_MAX_FRAMES), 0);
    for (uint64_t i = 0; i < 10 * count; i++)
        replace(&live[i % count], i % count + 1);
    free(live);
}

/* A tenth are then freed, from all over. */
void shape_live(uint64_t count)
{
    enum { SPACING = 4096, STRIDE = 7919 /* a prime */ };
    struct event event = {.kind = EVENT_ALLOC, .stack = stack_at(1, 0), .flags = FLAG_HIT};
    for (uint64_t i = 0; i < count; i++) {
        event.addr = (i + 1) * SPACING;
        event.size = event.block = 1 + job_random(SPACING);
        job_emit(event);
    }
    for (uint64_t i = 0; i < count / 10; i++)
        job_emit((struct event){.kind = EVENT_FREE, .addr = (i * STRIDE % count + 1) * SPACING});
}

void shape_steps(uint64_t count)
{
    uint32_t stack = stack_at(1, 0), epoch = catalog_add_scope(&job_catalog, "epoch", 0);
    struct tensor last = job_tensor((struct event){.size = MIB, .stack = stack});
    for (uint64_t i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "step %llu", (unsigned long long)i);
        struct tensor output =
            job_tensor((struct event){.size = any_size(),
                                      .stack = stack,
                                      .scope = catalog_add_scope(&job_catalog, name, epoch)});
        job_drop(last);
        last = output;
        job_emit((struct event){.kind = EVENT_STEP});
    }
}

void shape_failures(uint64_t count)
{
    static struct tensor live[SOME];
    uint32_t stack = stack_at(1, 0);
    for (size_t i = 0; i < SOME; i++)
        replace(&live[i], stack);
    for (uint64_t i = 0; i < count; i++) {
        for (int request = 0; request < 20; request++)
            replace(&live[job_random(SOME)], stack);
        job_emit((struct event){.kind = EVENT_OOM,
                                .size = 79 * GIB,
                                .stack = stack,
                                .owner = OWNER_TORCH,
                                .flags = FLAG_FRAMEWORK | FLAG_TENSOR});
    }
}

void shape_summaries(uint64_t count)
{
    static struct tensor live[SOME];
    for (size_t i = 0; i < SOME; i++)
        replace(&live[i], stack_at(i + 1, 0));
    for (uint64_t i = 0; i < count; i++) {
        job_summarise(SUMMARY_TOTALS);
        for (int change = 0; change < SOME / 10; change++) {
            uint32_t index = job_random(SOME);
            replace(&live[index], index + 1);
        }
    }
    job_summarise(SUMMARY_SNAPSHOT);
}

void shape_libraries(uint64_t count)
{
    static struct tensor live[SOME];
    for (uint64_t i = 0; i < count; i++) {
        char path[64];
        snprintf(path, sizeof path, "/made-up/kernel%llu.so", (unsigned long long)i);
        struct native_frame frame = {CODE_BYTES, catalog_add_module(&job_catalog, path, "")};
        replace(&live[i % SOME],
                catalog_add_stack(&job_catalog, 0, catalog_add_native(&job_catalog, &frame, 1)));
    }
}

void shape_segments(uint64_t count)
{
    enum { TURNS = 5 };
    struct tensor *live = must_calloc(count, sizeof *live);
    uint32_t stack = stack_at(1, 0);
    for (uint64_t i = 0; i < TURNS * count; i++) {
        struct tensor *slot = &live[i < count ? i : job_random(count)];
        if (slot->size)
            job_drop(*slot);
        *slot = job_tensor((struct event){.size = (1 + job_random(4 * KIB)) * KIB, .stack = stack});
    }
    free(live);
}

/* What is left of the device is less than MEMPOOL_RESERVE. No hole covers a page. */
void shape_crowded(uint64_t count)
{
    enum { TEMPORARIES_EACH = 20 };
    struct tensor *live = must_calloc(count, sizeof *live);
    struct event like = {.size = 3 * MIB, .stack = stack_at(1, 0)};
    job_tensor((struct event){.size = 76 * GIB - count * like.size, .stack = like.stack});
    for (uint64_t i = 0; i < count; i++)
        live[i] = job_tensor(like);
    for (uint64_t i = 0; i < count; i += 2)
        job_drop(live[i]);
    for (uint64_t i = 0; i < TEMPORARIES_EACH * count; i++)
        job_drop(job_tensor((struct event){.size = any_size() / 8, .stack = like.stack}));
    free(live);
}

void shape_long_steps(uint64_t count)
{
    enum { STEPS = 6 };
    struct tensor *activations = must_calloc(count, sizeof *activations);
    struct event like = {.stack = stack_at(1, 0)};
    for (int step = 0; step < STEPS; step++) {
        for (uint64_t i = 0; i < count; i++) {
            uint64_t hash = hash_word(HASH_SEED, i);
            like.size = (100 + hash % 1500) * KIB;
            struct tensor temporary = job_tensor(like);
            like.size = (100 + hash % 499) * KIB;
            activations[i] = job_tensor(like);
            job_drop(temporary);
        }
        for (uint64_t i = count; i-- > 0;)
            job_drop(activations[i]);
    }
    free(activations);
}
