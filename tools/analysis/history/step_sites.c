#include "tools/analysis/history/step_sites.h"

#include <string.h>

#include "base/hash.h"
#include "tools/alloc.h"
#include "trace/ledger/phase.h"

/* A device with fewer allocations than this is not where the program's loop shows. */
enum { MIN_DEVICE_ALLOCS = 16 };

enum { MIN_PASSES = 3 }; /* the detector needs as many */

static uint64_t activity(const struct account *account)
{
    uint64_t allocs = account->tallies[LEVEL_LIVE].allocs + account->tallies[LEVEL_TENSOR].allocs;
    bool preferred = account->memory == MEMORY_DEVICE && allocs >= MIN_DEVICE_ALLOCS;
    return allocs | (uint64_t)preferred << 63;
}

uint64_t stack_origin(const struct catalog *catalog, uint32_t stack)
{
    const struct python_part *part = stack_python(catalog, stack);
    uint64_t hash = HASH_SEED;
    for (const struct python_frame *at = part->frames; at && at < part->frames + part->depth; at++)
        if (strcmp(catalog_function(catalog, at->function)->file, NATIVE_FILE) != 0)
            hash = hash_word(hash, (uint64_t)at->function << 32 | at->line);
    return part->depth ? hash : stack;
}

/* One account only, since threads that feed different ones interleave at random. */
struct step_site *step_sites_of(const struct trace *trace)
{
    const struct ledger *ledger = trace->ledger;
    const struct account *busiest = NULL;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        if (!busiest || activity(ledger->accounts[i]) > activity(busiest))
            busiest = ledger->accounts[i];

    struct step_site *step_sites = must_calloc(ledger->site_count, sizeof *step_sites);
    for (uint32_t i = 0; busiest && i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        step_sites[i] = (struct step_site){
            .origin = stack_origin(&trace->catalog, site->stack),
            .watched = site->account == busiest->index &&
                       site_counts_in(site, account_main_level(busiest)),
            .backward = site->flags & FLAG_BACKWARD,
            .captured = site->flags & FLAG_CAPTURE,
        };
        enum phase phase = step_sites[i].watched ? site_phase(&trace->catalog, site) : PHASES;
        step_sites[i].builds = phase == PHASE_BUILDING;
        step_sites[i].of_loop = phase == PHASE_OTHER;
    }
    return step_sites;
}

/* The model's first allocation, and any of the loop around it, come once in each pass. */
bool step_sites_show_few_passes(const struct trace *trace, const struct step_site *step_sites)
{
    bool has_forward = false;
    for (uint32_t i = 0; i < trace->ledger->site_count; i++) {
        const struct site *site = &trace->ledger->sites[i];
        if (!step_sites[i].watched)
            continue;
        enum phase phase = site_phase(&trace->catalog, site);
        bool once_a_pass = phase == PHASE_OTHER || (phase == PHASE_FORWARD && !has_forward);
        if (once_a_pass && site->tally.allocs >= MIN_PASSES)
            return false;
        has_forward |= phase == PHASE_FORWARD;
    }
    return has_forward;
}
