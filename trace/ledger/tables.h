/* The ledger's hash tables, for code that builds or copies a ledger, on the ledger's thread.
 * Nothing here changes a total. Arguments must be in range; NULL means the host is out of memory.
 */
#pragma once

#include "trace/catalog.h"
#include "trace/ledger/ledger.h"

/* Identifies a site within its account. */
struct site_key {
    uint32_t stack;
    uint32_t scope;
    uint8_t level;
    uint8_t owner;
    uint8_t via;
    uint8_t flags;
};

/* Each returns the existing one, or adds it. */
struct account *ledger_open_account(struct ledger *ledger, int device, enum memory_kind memory);
struct site *account_open_site(struct ledger *ledger, struct account *account,
                               const struct site_key *key);

/* The index of the site's part with that label, plus one. 0 for label 0, and out of memory. */
uint32_t ledger_open_part(struct ledger *ledger, const struct site *site, uint32_t label);

enum store_result { STORE_NEW, STORE_REPLACED, STORE_NO_MEMORY };

/* On STORE_REPLACED, `old` is the block that had the address. */
enum store_result account_store_block(struct account *account, enum level level, enum via via,
                                      const struct live_block *block, struct live_block *old);

/* Removes the block at `addr` into `block`, if there is one. */
bool account_take_block(struct account *account, enum level level, enum via via, uint64_t addr,
                        struct live_block *block);

void ledger_forget_blocks(struct ledger *ledger);

/* Makes one moment the peak of every level. The arrays are by the index of each account, site and
 * part, and hold what they had then. The ledger takes no events afterwards. */
void ledger_replace_peaks(struct ledger *ledger, const struct moment *accounts,
                          const struct amount *sites, const struct amount *parts);
