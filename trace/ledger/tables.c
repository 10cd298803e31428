#include "trace/ledger/tables.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/macros.h"

enum { FIRST_SITES = 16 };

/* A pooled block is both held and live, so the entry for a held block is kept small. */
struct held_entry {
    uint64_t size;
    uint32_t site;
    uint32_t serial;
};

struct live_entry {
    struct held_entry base;
    uint64_t block;
    uint64_t t_ns;
    uint32_t part;
};

struct ledger *ledger_create(void)
{
    struct ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger)
        return NULL;
    ledger->contexts = ADDR_MAP_OF(struct live_context);
    ledger->part_ids = ADDR_MAP_OF(uint32_t);
    return ledger;
}

void ledger_forget_blocks(struct ledger *ledger)
{
    for (uint32_t i = 0; i < ledger->account_count; i++)
        for (int level = 0; level < BLOCK_LEVELS; level++)
            for (int space = 0; space < BLOCK_SPACES; space++)
                addr_map_clear(&ledger->accounts[i]->blocks[level][space]);
}

void ledger_destroy(struct ledger *ledger)
{
    if (!ledger)
        return;
    ledger_forget_blocks(ledger);
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        addr_map_clear(&ledger->accounts[i]->site_ids);
        free(ledger->accounts[i]);
    }
    addr_map_clear(&ledger->contexts);
    free((void *)ledger->accounts);
    addr_map_clear(&ledger->part_ids);
    free(ledger->sites);
    free(ledger->parts);
    free(ledger);
}

/* The host's memory is one account, whichever device was current. */
static int device_of(int device, enum memory_kind memory)
{
    return memory == MEMORY_PINNED || memory == MEMORY_HOST ? NO_DEVICE : device;
}

struct account *ledger_account(const struct ledger *ledger, int device, enum memory_kind memory)
{
    if (device < NO_DEVICE || device >= MAX_DEVICES)
        return NULL;
    return ledger->by_device[memory][device_of(device, memory) + 1];
}

static struct account *add_account(struct ledger *ledger, int device, enum memory_kind memory)
{
    struct account **accounts =
        reallocarray((void *)ledger->accounts, ledger->account_count + 1, sizeof *accounts);
    if (!accounts)
        return NULL;
    ledger->accounts = accounts;
    struct account *account = calloc(1, sizeof *account);
    if (!account)
        return NULL;
    account->device = device;
    account->memory = memory;
    account->index = ledger->account_count;
    account->site_ids = ADDR_MAP_OF(uint32_t);
    for (int level = 0; level < BLOCK_LEVELS; level++)
        for (int space = 0; space < BLOCK_SPACES; space++)
            account->blocks[level][space] = level == LEVEL_HELD ? ADDR_MAP_OF(struct held_entry)
                                                                : ADDR_MAP_OF(struct live_entry);
    accounts[ledger->account_count++] = account;
    ledger->by_device[memory][device + 1] = account;
    return account;
}

struct account *ledger_open_account(struct ledger *ledger, int device, enum memory_kind memory)
{
    struct account *account = ledger_account(ledger, device, memory);
    return LIKELY(account) ? account : add_account(ledger, device_of(device, memory), memory);
}

static uint64_t packed(const struct site_key *key)
{
    _Static_assert(CATALOG_MAX_ID < 1 << 22 && OWNERS <= 16 && VIAS <= 16, "the key has 62 bits");
    return (uint64_t)key->stack | (uint64_t)key->scope << 22 | (uint64_t)key->flags << 44 |
           (uint64_t)key->owner << 52 | (uint64_t)key->via << 56 | (uint64_t)key->level << 60;
}

static struct site *add_site(struct ledger *ledger, struct account *account,
                             const struct site_key *key)
{
    if (!GROW_TO_HOLD(ledger->sites, ledger->site_capacity, ledger->site_count, FIRST_SITES))
        return NULL;
    uint32_t *id = addr_map_put(&account->site_ids, packed(key));
    if (!id)
        return NULL;
    *id = ledger->site_count++;
    ledger->sites[*id] = (struct site){.account = account->index,
                                       .stack = key->stack,
                                       .scope = key->scope,
                                       .level = key->level,
                                       .owner = key->owner,
                                       .via = key->via,
                                       .flags = key->flags};
    return &ledger->sites[*id];
}

struct site *account_open_site(struct ledger *ledger, struct account *account,
                               const struct site_key *key)
{
    const uint32_t *id = addr_map_get(&account->site_ids, packed(key));
    return LIKELY(id) ? &ledger->sites[*id] : add_site(ledger, account, key);
}

uint32_t ledger_open_part(struct ledger *ledger, const struct site *site, uint32_t label)
{
    if (label == 0)
        return 0;
    struct site_key key = {site->stack, label, site->level, site->owner, site->via, site->flags};
    uint32_t *id = addr_map_put(&ledger->part_ids,
                                hash_word(hash_word(HASH_SEED, packed(&key)), site->account));
    if (!id || *id)
        return id ? *id : 0;
    if (!GROW_TO_HOLD(ledger->parts, ledger->part_capacity, ledger->part_count, FIRST_SITES))
        return 0;
    ledger->parts[ledger->part_count] = (struct part){.site = site - ledger->sites, .label = label};
    return *id = ++ledger->part_count;
}

static struct addr_map *table_of(struct account *account, enum level level, enum via via)
{
    return &account->blocks[level][via == VIA_VMM ? 1 : via == VIA_ARRAY ? 2 : 0];
}

static struct live_block unpack_block(const struct held_entry *entry, enum level level)
{
    struct live_block block = {.addr = addr_map_key(entry),
                               .size = entry->size,
                               .block = entry->size,
                               .site = entry->site,
                               .serial = entry->serial};
    if (level != LEVEL_HELD) {
        const struct live_entry *live = (const struct live_entry *)entry;
        block.block = live->block;
        block.t_ns = live->t_ns;
        block.part = live->part;
    }
    return block;
}

enum store_result account_store_block(struct account *account, enum level level, enum via via,
                                      const struct live_block *block, struct live_block *old)
{
    struct addr_map *table = table_of(account, level, via);
    size_t count = table->count;
    struct held_entry *entry = addr_map_put(table, block->addr);
    if (!entry)
        return STORE_NO_MEMORY;
    bool replaced = table->count == count;
    if (replaced)
        *old = unpack_block(entry, level);
    *entry = (struct held_entry){block->size, block->site, block->serial};
    if (level != LEVEL_HELD)
        *(struct live_entry *)entry =
            (struct live_entry){*entry, block->block, block->t_ns, block->part};
    return replaced ? STORE_REPLACED : STORE_NEW;
}

bool account_take_block(struct account *account, enum level level, enum via via, uint64_t addr,
                        struct live_block *block)
{
    struct addr_map *table = table_of(account, level, via);
    struct held_entry *entry = addr_map_get(table, addr);
    if (!entry)
        return false;
    *block = unpack_block(entry, level);
    addr_map_remove(table, entry);
    return true;
}

/* The cursor runs through the slots of each space in turn. */
bool account_next_block(const struct account *account, enum level level, size_t *cursor,
                        struct live_block *block)
{
    size_t first = 0;
    for (int space = 0; space < BLOCK_SPACES; space++) {
        const struct addr_map *table = &account->blocks[level][space];
        size_t slot = *cursor - first;
        const struct held_entry *entry = addr_map_next(table, &slot);
        *cursor = first + slot;
        if (entry) {
            *block = unpack_block(entry, level);
            return true;
        }
        first += table->capacity;
    }
    return false;
}

static void save_for_all_peaks(struct saved_amount saved[LEVELS], struct amount amount,
                               const struct account *account)
{
    for (int level = 0; level < LEVELS; level++)
        saved[level] = (struct saved_amount){account_peak_id(account, level), amount};
}

void ledger_replace_peaks(struct ledger *ledger, const struct moment *accounts,
                          const struct amount *sites, const struct amount *parts)
{
    for (uint32_t i = 0; i < ledger->account_count; i++)
        for (int level = 0; level < LEVELS; level++)
            ledger->accounts[i]->peaks[level] = accounts[i];
    for (uint32_t i = 0; i < ledger->site_count; i++)
        save_for_all_peaks(ledger->sites[i].saved, sites[i],
                           ledger->accounts[ledger->sites[i].account]);
    for (uint32_t i = 0; i < ledger->part_count; i++)
        save_for_all_peaks(ledger->parts[i].saved, parts[i],
                           ledger->accounts[ledger->sites[ledger->parts[i].site].account]);
}
