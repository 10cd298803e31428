/* How much room a leak has left, and for how long. */
#include "tools/analysis/leaks/leaks.h"

/* Caches give way before the device is full, so they count as room. Other processes don't. */
void leaks_find_room(const struct trace *trace, const struct account *account,
                     struct account_leaks *leaks)
{
    uint64_t capacity = catalog_device(&trace->catalog, account->device)->total_bytes;
    if (capacity && account->usage.block)
        capacity =
            min_u64(capacity, account->usage.block + account->at_usage.bytes[LEVEL_HELD] +
                                  account->at_usage.context_bytes + account->at_usage.code_bytes);
    const struct moment *peak = &account->peaks[account_main_level(account)];
    capacity = minus_or_zero(capacity, max_u64(peak->context_bytes + peak->code_bytes,
                                               account->context_bytes + account->code_bytes));
    uint64_t limit = leaks->lines.count ? 0 : trace->catalog.process->limit_bytes;
    FOR_EACH (leak, &leaks->lines) /* the limit doesn't count the driver's own memory */
        if (leak->kind != GROWTH_DRIVER && leak->kind != GROWTH_UNEXPLAINED)
            limit = trace->catalog.process->limit_bytes;
    if (limit && (limit < capacity || !capacity))
        capacity = limit;
    leaks->room_known = capacity && account->memory == MEMORY_DEVICE;
    leaks->room_bytes = minus_or_zero(capacity, peak->bytes[account_main_level(account)]);
}

uint64_t leaks_left(const struct account_leaks *account, double rate)
{
    double left = account->room_known && rate > 0 ? (double)account->room_bytes / rate : 0x1p63;
    return left < 0x1p63 ? (uint64_t)left : UINT64_MAX;
}
