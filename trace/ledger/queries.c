/* Read-only queries of a ledger. moves.h explains how it keeps what was live at a peak. */
#include "trace/ledger/ledger.h"

enum level account_main_level(const struct account *account)
{
    return account->tallies[LEVEL_TENSOR].allocs ? LEVEL_USED : LEVEL_LIVE;
}

struct amount site_at_peak(const struct ledger *ledger, const struct site *site, enum level level)
{
    uint64_t peak_id = account_peak_id(ledger->accounts[site->account], level);
    return site->saved[level].peak_id == peak_id ? site->saved[level].amount : site->live;
}

struct amount part_at_peak(const struct ledger *ledger, const struct part *part, enum level level)
{
    uint64_t peak_id = account_peak_id(ledger->accounts[ledger->sites[part->site].account], level);
    return part->saved[level].peak_id == peak_id ? part->saved[level].amount : part->live;
}

void ledger_owner_bytes(const struct ledger *ledger, const struct account *account,
                        enum level level, uint64_t bytes[OWNERS])
{
    for (int owner = 0; owner < OWNERS; owner++)
        bytes[owner] = 0;
    FOR_EACH_SITE_OF (site, ledger, account)
        if (site_counts_in(site, level))
            bytes[site->owner] += site->live.bytes;
}
