/* The one way in which a site's bytes change, with the totals and peaks that follow. For the
 * ledger's own files.
 *
 * What was live at a peak is kept without copying: before a site changes, it saves what it has if
 * the peak has moved since it last did. A site that hasn't changed since the peak still has it. */
#pragma once

#include "base/macros.h"
#include "trace/ledger/ledger.h"

/* Far below where sums could wrap, and far above any machine. */
#define MAX_TOTAL_BYTES (UINT64_C(1) << 60)

/* Of the moments at which the process is largest, its peak is the fullest. The first would miss the
 * very block that it grew for, since an acquire precedes its alloc. */
static inline bool is_process_peak(const uint64_t bytes[LEVELS], const struct moment *peak)
{
    if (bytes[LEVEL_PROCESS] != peak->bytes[LEVEL_PROCESS])
        return bytes[LEVEL_PROCESS] > peak->bytes[LEVEL_PROCESS];
    return bytes[LEVEL_PROCESS] > 0 && bytes[LEVEL_LIVE] + bytes[LEVEL_TENSOR] >
                                           peak->bytes[LEVEL_LIVE] + peak->bytes[LEVEL_TENSOR];
}

static inline void save_if_peak_moved(struct saved_amount saved[LEVELS], struct amount live,
                                      const struct account *account)
{
#pragma GCC unroll 8
    for (int level = 0; level < LEVELS; level++)
        if (UNLIKELY(saved[level].peak_id != account_peak_id(account, level)))
            saved[level] = (struct saved_amount){account_peak_id(account, level), live};
}

/* Call before move_bytes, which may move the peak. `sign` is 1 or -1. */
static inline void move_part(struct ledger *ledger, const struct account *account,
                             const struct live_block *block, int sign)
{
    if (!block->part)
        return;
    struct part *part = &ledger->parts[block->part - 1];
    save_if_peak_moved(part->saved, part->live, account);
    part->live.bytes += sign * block->size;
    part->live.count += sign;
    part->changed = true;
}

/* `bytes` and `count` wrap around to subtract. */
static inline void move_bytes(struct ledger *ledger, struct account *account, struct site *site,
                              uint64_t bytes, uint64_t count)
{
    save_if_peak_moved(site->saved, site->live, account);
    site->live.bytes += bytes;
    site->live.count += count;
    site->changed = true;
    account->bytes[site->level] += bytes;
    if (site_counts_in(site, LEVEL_USED))
        account->bytes[LEVEL_USED] += bytes;
    if (site_counts_in(site, LEVEL_PROCESS))
        account->bytes[LEVEL_PROCESS] += bytes;

    if (account->bytes[site->level] > account_peak(account, site->level))
        account->peaks[site->level] = account_now(ledger, account);
    if (account->bytes[LEVEL_USED] > account_peak(account, LEVEL_USED))
        account->peaks[LEVEL_USED] = account_now(ledger, account);
    if (is_process_peak(account->bytes, &account->peaks[LEVEL_PROCESS]))
        account->peaks[LEVEL_PROCESS] = account_now(ledger, account);
}
