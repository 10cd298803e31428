#include "tools/plan/from_trace.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "tools/replay/sequence.h"

struct extraction {
    struct plan_csv *plan;
    struct plan_origin *origin;
    uint64_t wanted_device;
    uint64_t peak_bytes;
};

/* Whether it has a higher peak than the processes before it. */
static bool take_highest_peak(struct extraction *extraction, const struct reading *reading)
{
    const struct ledger *ledger = reading->trace.ledger;
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        enum level level = account_main_level(account);
        bool wanted = extraction->wanted_device == ANY_DEVICE ||
                      extraction->wanted_device == (uint64_t)account->device;
        if (!wanted || account->memory != MEMORY_DEVICE || account->device < 0 ||
            account_peak(account, level) <= extraction->peak_bytes)
            continue;
        extraction->peak_bytes = account_peak(account, level);
        *extraction->origin = (struct plan_origin){reading->process, account->device,
                                                   level == LEVEL_USED, reading->trace.gap_count};
    }
    return extraction->origin->process == reading->process;
}

static void take_blocks(struct extraction *extraction, const sequence_list *sequences)
{
    struct plan_csv *plan = extraction->plan;
    plan->blocks.count = 0;
    if ((size_t)extraction->origin->device >= sequences->count)
        return;
    const struct sequence *sequence = &sequences->items[extraction->origin->device];
    size_t *block_in_slot = must_calloc(sequence->slot_count, sizeof *block_in_slot);
    uint64_t time = 0;
    FOR_EACH (request, &sequence->requests) {
        if (request->kind == OP_HELD_ONLY)
            continue;
        if (request->is_free) {
            plan->blocks.items[block_in_slot[request->slot]].upper = time++;
        } else {
            block_in_slot[request->slot] = plan->blocks.count;
            *ARRAY_PUSH(&plan->blocks) = (struct plan_block){time++, UINT64_MAX, request->size, 0};
        }
    }
    FOR_EACH (block, &plan->blocks)
        block->upper = min_u64(block->upper, time);
    free(block_in_slot);
}

static void extract_live_blocks(struct reading *reading, void *extraction)
{
    sequence_list sequences = {0};
    sequences_from_trace(&sequences, reading, false);
    take_blocks(extraction, &sequences);
    sequences_clear(&sequences);
}

static bool has_segments(const struct ledger *ledger, const struct account *account)
{
    FOR_EACH_SITE_OF (site, ledger, account)
        if (site->level == LEVEL_LIVE && !site_counts_in(site, LEVEL_USED))
            return true;
    return false;
}

/* Reads tensors in place of segments. A trace with segments but no tensors needs a second pass. */
static void extract(struct reading *reading, void *context)
{
    struct extraction *extraction = context;
    sequence_list sequences = {0};
    sequences_from_trace(&sequences, reading, true);
    bool is_highest = take_highest_peak(extraction, reading);
    if (is_highest)
        take_blocks(extraction, &sequences);
    sequences_clear(&sequences);

    const struct ledger *ledger = reading->trace.ledger;
    if (is_highest && !extraction->origin->tensors &&
        has_segments(ledger, ledger_account(ledger, extraction->origin->device, MEMORY_DEVICE)))
        reading_repeat(reading, extract_live_blocks, extraction);
}

bool plan_blocks_read(struct plan_csv *plan, struct plan_origin *origin, const struct run *run,
                      uint64_t device)
{
    struct extraction extraction = {plan, origin, device, 0};
    *origin = (struct plan_origin){0};
    if (!run_analyse_in_order(run, extract, &extraction))
        return false;
    if (origin->process)
        return true;

    const char *who = run->processes.count == 1 ? run->processes.items->label : "the run";
    if (device == ANY_DEVICE)
        log_error("%s allocated no device memory, so there is nothing to plan", who);
    else
        log_error("%s allocated nothing on device %" PRIu64 "; `mempool stats` lists its devices",
                  who, device);
    return false;
}
