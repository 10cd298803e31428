#include "tools/analysis/history/step_sites.h"

#include <string.h>

#include "base/hash.h"
#include "tools/alloc.h"
#include "trace/phase.h"

/* A device with fewer allocations than this is not where the program's loop shows. */
enum { MIN_DEVICE_ALLOCS = 16 };

static uint64_t liveliness(const struct account *account)
{
    uint64_t allocs = account->tallies[LEVEL_LIVE].allocs + account->tallies[LEVEL_TENSOR].allocs;
    bool preferred = account->memory == MEMORY_DEVICE && allocs >= MIN_DEVICE_ALLOCS;
    return allocs | (uint64_t)preferred << 63;
}

uint64_t stack_origin(const struct catalog *catalog, uint32_t stack)
{
    const struct python_part *part = catalog_python(catalog, catalog_stack(catalog, stack)->python);
    uint64_t hash = HASH_SEED;
    for (const struct python_frame *at = part->frames; at < part->frames + part->depth; at++)
        if (strcmp(catalog_function(catalog, at->function)->file, NATIVE_FILE) != 0)
            hash = hash_word(hash, (uint64_t)at->function << 32 | at->line);
    return part->depth ? hash : stack;
}

/* One account only, since threads that feed different ones interleave at random. */
struct voice *step_sites_of(const struct trace *trace)
{
    const struct ledger *ledger = trace->ledger;
    const struct account *lead = NULL;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        if (!lead || liveliness(ledger->accounts[i]) > liveliness(lead))
            lead = ledger->accounts[i];

    struct voice *voices = must_calloc(ledger->site_count, sizeof *voices);
    for (uint32_t i = 0; lead && i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        voices[i] = (struct voice){
            .origin = stack_origin(&trace->catalog, site->stack),
            .heard = site->account == lead->index && site_counts_in(site, account_main_level(lead)),
            .backward = site->flags & FLAG_BACKWARD,
        };
        voices[i].builds = voices[i].heard && site_phase(&trace->catalog, site) == PHASE_BUILDING;
    }
    return voices;
}
