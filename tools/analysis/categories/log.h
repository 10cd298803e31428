/* What categories.c keeps of a trace, for labels.c to go over. Private to this folder. */
#pragma once

#include "tools/alloc.h"
#include "tools/analysis/categories/categories.h"
#include "tools/analysis/history/tape.h"

enum entry_kind {
    ENTRY_ALLOC,
    ENTRY_FREE,
    ENTRY_FAILURE, /* one that reached the program; `site` is the account */
    ENTRY_SET,     /* from a summary: `site` has `bytes` in `serial` blocks */
    ENTRY_SUMMARY, /* follows its ENTRY_SETs */
};

struct log_entry {
    uint64_t t_ns, bytes;
    uint32_t site, serial, tid;
    uint32_t rounding : 29; /* the part of `bytes` that the tensor didn't ask for */
    uint32_t kind : 3;      /* enum entry_kind */
};

struct account_log {
    /* The category of each block before the first summary, by level and serial. */
    ARRAY_OF(uint8_t) labels[BLOCK_LEVELS];
    uint64_t allocs; /* how many those are */
    struct account_categories result;
};

struct site_log {
    struct amount live;
    uint32_t account;
    uint8_t level;
    uint8_t usual, briefest; /* enum category */
    bool counts;             /* in its account's main level */
};

struct categories {
    struct tape tape; /* of struct log_entry */
    ARRAY_OF(struct account_log) accounts;
    ARRAY_OF(struct site_log) sites;
    struct addr_map roundings; /* of live blocks, by key_of */
    bool has_summary, is_finished;
};

static inline uint64_t key_of(const struct log_entry *entry)
{
    return (uint64_t)entry->site << 32 | entry->serial;
}

static inline uint8_t *label_of(const struct categories *categories, uint32_t site, uint32_t serial)
{
    const struct site_log *log = &categories->sites.items[site];
    return &categories->accounts.items[log->account].labels[log->level].items[serial];
}
