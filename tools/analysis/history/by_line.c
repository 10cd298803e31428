#include "tools/analysis/history/by_line.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/runs/grouping.h"
#include "trace/format/format.h"

const char *const level_titles[BLOCK_LEVELS] = {[LEVEL_HELD] = "held",
                                                [LEVEL_LIVE] = "live",
                                                [LEVEL_TENSOR] = "tensors",
                                                [LEVEL_DRIVER] = "driver"};

struct place place_of(const struct account *account)
{
    struct place place = {.device = account->device, .memory = account->memory};
    snprintf(place.title.text, sizeof place.title.text,
             account->device == NO_DEVICE ? "%s" : "%s %d", memory_words[account->memory],
             account->device);
    return place;
}

bool place_is_trifling(const struct place *place, uint64_t peak_bytes)
{
    return place->memory != MEMORY_DEVICE && peak_bytes < MIB;
}

int place_compare(const void *left, const void *right)
{
    const struct place *a = left, *b = right;
    return a->memory != b->memory ? a->memory - b->memory : a->device - b->device;
}

struct outline outline_of(const struct reading *reading, const struct history *history)
{
    struct outline outline = {.process = reading->process, .steps = *history_steps(history)};
    for (size_t i = 0; i < reading->trace.gap_count; i++)
        *ARRAY_PUSH(&outline.gaps) = reading->trace.gaps[i];
    return outline;
}

struct by_line by_line_make(struct reading *reading, line_fn *line_of_stack)
{
    const struct ledger *ledger = reading->trace.ledger;
    struct by_line by_line = {
        .row_of_site = must_calloc(ledger->site_count, sizeof(uint32_t)),
        .site_live = must_calloc(ledger->site_count, sizeof(struct amount)),
        .account_bytes = must_calloc(ledger->account_count, sizeof(uint64_t)),
        .ledger = ledger,
    };
    struct addr_map rows = ADDR_MAP_OF(uint32_t); /* the index plus one */
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        by_line.row_of_site[i] = NO_ROW;
        if (!site_counts_in(site, account_main_level(ledger->accounts[site->account])))
            continue;
        const struct line *line = group_of_site(reading, site, BRIEF_BLOCKS, line_of_stack);
        uint32_t *row = must(addr_map_put(&rows, (uintptr_t)line ^ (uint64_t)site->account << 52));
        if (!*row) {
            *ARRAY_PUSH(&by_line.rows) = (struct line_row){line, .account = site->account};
            *row = by_line.rows.count;
        }
        by_line.row_of_site[i] = *row - 1;
    }
    addr_map_clear(&rows);
    return by_line;
}

void by_line_clear(struct by_line *by_line)
{
    free(by_line->rows.items);
    free(by_line->row_of_site);
    free(by_line->site_live);
    free(by_line->account_bytes);
}

void by_line_rewind(struct by_line *by_line, struct history *history)
{
    FOR_EACH (row, &by_line->rows)
        row->live = (struct amount){0};
    memset(by_line->site_live, 0, by_line->ledger->site_count * sizeof(struct amount));
    memset(by_line->account_bytes, 0, by_line->ledger->account_count * sizeof(uint64_t));
    history_rewind(history);
}

uint32_t by_line_apply(struct by_line *by_line, const struct record *record)
{
    if (record->kind > RECORD_SET)
        return NO_ROW;
    uint32_t index = by_line->row_of_site[record->site];
    if (index == NO_ROW)
        return NO_ROW;
    struct amount more = record_apply(record, &by_line->site_live[record->site]);
    struct line_row *row = &by_line->rows.items[index];
    amount_add(&row->live, more);
    by_line->account_bytes[row->account] += more.bytes;
    return index;
}
