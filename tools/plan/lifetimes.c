#include "tools/plan/lifetimes.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "tools/replay/sequence.h"

struct extraction {
    struct sheet *sheet;
    struct origin *origin;
    uint64_t wanted_device;
    uint64_t peak_bytes;
};

static void find_highest_peak(struct reading *reading, void *context)
{
    struct extraction *extraction = context;
    reading_finish(reading);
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
        *extraction->origin = (struct origin){reading->process, account->device,
                                              level == LEVEL_USED, reading->trace.gap_count};
    }
}

static void add_blocks(struct sheet *sheet, const struct sequence *sequence)
{
    size_t *block_in_slot = must_calloc(sequence->slot_count, sizeof *block_in_slot);
    uint64_t time = 0;
    FOR_EACH (request, &sequence->requests) {
        if (request->route == ROUTE_HELD_ONLY)
            continue;
        if (request->is_free) {
            sheet->blocks.items[block_in_slot[request->slot]].upper = time++;
        } else {
            block_in_slot[request->slot] = sheet->blocks.count;
            *ARRAY_PUSH(&sheet->blocks) = (struct plan_block){time++, UINT64_MAX, request->size, 0};
        }
    }
    FOR_EACH (block, &sheet->blocks)
        block->upper = min_u64(block->upper, time);
    free(block_in_slot);
}

static void extract(struct reading *reading, void *context)
{
    struct extraction *extraction = context;
    sequence_list sequences = {0};
    sequences_from_trace(&sequences, reading, extraction->origin->tensors);
    if ((size_t)extraction->origin->device < sequences.count)
        add_blocks(extraction->sheet, &sequences.items[extraction->origin->device]);
    sequences_clear(&sequences);
}

bool lifetimes_read(struct sheet *sheet, struct origin *origin, const struct run *run,
                    uint64_t device)
{
    struct extraction extraction = {sheet, origin, device, 0};
    if (!run_analyse_in_order(run, find_highest_peak, &extraction))
        return false;
    if (extraction.peak_bytes > 0)
        return run_analyse_one(run, origin->process - run->processes.items, extract, &extraction);
    if (device == ANY_DEVICE)
        log_error("the run allocated no device memory, so there is nothing to plan");
    else
        log_error("the run allocated nothing on device %" PRIu64 "; `mempool stats` lists its "
                  "devices",
                  device);
    return false;
}
