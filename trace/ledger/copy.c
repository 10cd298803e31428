#include "trace/ledger/copy.h"

#include <stdlib.h>
#include <string.h>

#include "trace/ledger/tables.h"

static size_t bytes_of(const struct ledger *ledger)
{
    size_t bytes =
        ledger->site_count * sizeof(struct site) + ledger->part_count * sizeof(struct part);
    for (uint32_t i = 0; i < ledger->account_count; i++)
        for (int level = 0; level < BLOCK_LEVELS; level++)
            for (int space = 0; space < BLOCK_SPACES; space++)
                bytes += addr_map_bytes(&ledger->accounts[i]->blocks[level][space]);
    return bytes;
}

static void *copy_array(const void *items, size_t bytes)
{
    void *copy = malloc(bytes + 1);
    return copy && bytes ? memcpy(copy, items, bytes) : copy;
}

static bool copy_account(struct ledger *ledger, const struct account *account)
{
    struct account *copy = ledger_open_account(ledger, account->device, account->memory);
    if (!copy)
        return false;
    memcpy(copy, account, offsetof(struct account, blocks));
    for (int level = 0; level < BLOCK_LEVELS; level++)
        for (int space = 0; space < BLOCK_SPACES; space++)
            if (!addr_map_copy(&copy->blocks[level][space], &account->blocks[level][space]))
                return false;
    return true;
}

struct ledger *ledger_copy(const struct ledger *ledger, size_t most_bytes)
{
    struct ledger *copy = bytes_of(ledger) <= most_bytes ? ledger_create() : NULL;
    if (!copy)
        return NULL;
    copy->sites = copy_array(ledger->sites, ledger->site_count * sizeof(struct site));
    copy->site_count = ledger->site_count;
    copy->parts = copy_array(ledger->parts, ledger->part_count * sizeof(struct part));
    copy->part_count = ledger->part_count;
    copy->t_ns = ledger->t_ns;
    copy->events = ledger->events;
    copy->steps = ledger->steps;
    copy->unmatched = ledger->unmatched;
    bool is_whole = copy->sites && copy->parts && addr_map_copy(&copy->contexts, &ledger->contexts);
    for (uint32_t i = 0; is_whole && i < ledger->account_count; i++)
        is_whole = copy_account(copy, ledger->accounts[i]);
    if (is_whole)
        return copy;
    ledger_destroy(copy);
    return NULL;
}
