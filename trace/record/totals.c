#include "trace/record/totals.h"

#include "base/units.h"

void totals_publish(struct published_totals *published, const struct ledger *ledger)
{
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        __auto_type totals = published->of[account->memory][account->device - NO_DEVICE];
        for (enum level level = 0; level < LEVELS; level++) {
            totals[level].bytes = account->bytes[level];
            totals[level].peak_bytes = account_peak(account, level);
        }
    }
}

struct totals totals_read(const struct published_totals *published, int device,
                          enum memory_kind memory)
{
    struct totals totals = {0};
    for (int each = NO_DEVICE; each < MAX_DEVICES; each++) {
        if (each != device && device != ALL_DEVICES)
            continue;
        __auto_type levels = published->of[memory][each - NO_DEVICE];
        for (enum level level = 0; level < LEVELS; level++) {
            totals.bytes[level] += levels[level].bytes;
            totals.peak_bytes[level] = max_u64(totals.peak_bytes[level], levels[level].peak_bytes);
        }
    }
    return totals;
}
