#include "trace/ledger/unseen_arrays.h"

unsigned unseen_arrays(const struct ledger *ledger, const struct catalog *catalog)
{
    bool has_bare_blocks = false, torch_has_segments = false, torch_has_tensors = false;
    FOR_EACH_SITE (site, ledger) {
        const struct account *account = ledger->accounts[site->account];
        if (account->memory != MEMORY_DEVICE)
            continue;
        torch_has_tensors |=
            site->level == LEVEL_TENSOR && owner_framework(site->owner) == OWNER_TORCH;
        if (!site_is_framework_cache(site) || site->via == VIA_POOL)
            continue;
        /* Beside another framework's arrays, PyTorch's segments pass for cache even if its hook is
         * missing. */
        if (!site_counts_in(site, account_main_level(account)))
            torch_has_segments |= site->owner == OWNER_TORCH;
        else
            has_bare_blocks |= site->live.bytes || site_at_peak(ledger, site, LEVEL_LIVE).bytes;
    }
    return (catalog_find_named(catalog, TABLE_NOTICE, NOTICE_MISSED_ARRAYS) ? UNSEEN_SOME : 0) |
           (has_bare_blocks || (torch_has_segments && !torch_has_tensors) ? UNSEEN_ALL : 0);
}
