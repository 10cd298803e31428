#include "tools/analysis/history/step_sites.h"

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

/* One account only, since threads that feed different ones interleave at random. A Python stack
 * alone, since whether it has a native part depends on the size. */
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
        uint64_t python = catalog_stack(&trace->catalog, site->stack)->python;
        voices[i] = (struct voice){
            .origin = python ? python << 32 : site->stack,
            .heard = site->account == lead->index && site_counts_in(site, account_main_level(lead)),
            .backward = site->flags & FLAG_BACKWARD,
        };
        voices[i].builds = voices[i].heard && site_phase(&trace->catalog, site) == PHASE_BUILDING;
    }
    return voices;
}
