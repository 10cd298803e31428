/* The ledger: a process's memory, updated event by event. It has an account for each device and
 * kind of memory, a site for each call stack that allocates in an account, and the live blocks. Its
 * size depends on live blocks and stacks, not on events. docs/terms.md defines the levels.
 *
 * One thread at a time. Anyone may read the structs; only code in trace/ writes them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/addr_map.h"
#include "base/hash.h"
#include "base/units.h"
#include "trace/event.h"

enum level {
    LEVEL_HELD,
    LEVEL_LIVE,
    LEVEL_TENSOR,
    LEVEL_DRIVER, /* the driver's own memory: sites by `via`, but no blocks */
    BLOCK_LEVELS,
    /* In use: tensors, plus the live blocks that aren't a framework's segments. It has totals and a
     * peak, but no blocks or sites of its own. */
    LEVEL_USED = BLOCK_LEVELS,
    LEVEL_PROCESS, /* held and the driver's, as nvidia-smi shows; no blocks or sites either */
    LEVELS
};

/* An account's bytes at one time. */
struct moment {
    uint64_t t_ns;
    uint64_t step; /* step marks so far */
    uint64_t bytes[LEVELS];
    uint64_t context_bytes;
    uint64_t code_bytes;
};

/* Statistics of all allocations so far; at LEVEL_HELD, of those from the driver. */
struct tally {
    uint64_t allocs;
    uint64_t frees;
    uint64_t sum_bytes;
    uint64_t min_bytes;
    uint64_t max_bytes;
    uint64_t hits;
    uint64_t timed_frees; /* whose time is counted here, wherever the block was allocated */
    uint64_t dur_ns;      /* in allocating and freeing, waits included */
    uint64_t wait_ns;
};

enum { BLOCK_SPACES = 3 }; /* addresses, cuMemCreate handles and array handles may collide */

/* One device's memory of one kind. Pinned and host memory have NO_DEVICE. */
struct account {
    int16_t device;
    uint8_t memory;              /* enum memory_kind */
    uint32_t index;              /* in ledger->accounts */
    uint64_t bytes[LEVELS];      /* now */
    struct moment peaks[LEVELS]; /* when each level was first at its highest; see account_peak */
    struct tally tallies[BLOCK_LEVELS];
    uint64_t slack_bytes;    /* what rounding added to the live blocks */
    uint64_t reserved_bytes; /* the framework's own figure, from the last tensor event */

    uint64_t context_bytes;
    uint64_t code_bytes; /* the rest of LEVEL_DRIVER, but for the remainder */
    uint64_t contexts_made;
    struct event first_context; /* valid if contexts_made */
    struct event usage;         /* the last EVENT_USAGE, valid if usages */
    struct moment at_usage;
    uint64_t usages;
    struct event failure; /* the last EVENT_OOM, valid if failures */
    uint64_t failures;
    uint64_t retries; /* failures after which a caching allocator empties its cache */
    uint64_t missed;  /* allocations that only CUPTI saw */
    uint64_t missed_bytes;

    /* Private. */
    struct addr_map blocks[BLOCK_LEVELS][BLOCK_SPACES];
    struct addr_map site_ids;
};

struct amount {
    uint64_t bytes;
    uint64_t count;
};

static inline void amount_add(struct amount *sum, struct amount more)
{
    *sum = (struct amount){sum->bytes + more.bytes, sum->count + more.count};
}

/* What was live at the peak that `peak_id` stands for. See moves.h. */
struct saved_amount {
    uint64_t peak_id;
    struct amount amount;
};

#define SITE_FLAGS (FLAG_FRAMEWORK | FLAG_SEGMENT | FLAG_CAPTURE | FLAG_BACKWARD)

/* The blocks of one account and level that share a stack, scope, owner, via and SITE_FLAGS. A
 * free's time is charged to the free's own stack if it has one, else to the block's. */
struct site {
    uint32_t account; /* index in ledger->accounts */
    uint32_t stack;
    uint32_t scope;
    uint8_t level; /* below BLOCK_LEVELS */
    uint8_t owner;
    uint8_t via;
    uint8_t flags;
    struct amount live;
    struct tally tally;

    /* Private; see site_at_peak. */
    struct saved_amount saved[LEVELS];
    bool changed; /* since the last summary */
};

/* Whether its blocks are a framework's cache, from which tensors or arrays are cut. */
static inline bool site_is_framework_cache(const struct site *site)
{
    return site->level == LEVEL_LIVE && site->flags & FLAG_FRAMEWORK;
}

/* The tensors of one account that share a stack, an owner, SITE_FLAGS and a label (an nn.Module and
 * a shape). They are in their sites too, so parts are in no total. */
struct part {
    uint32_t site; /* the first that it was in; only their scopes differ */
    uint32_t label;
    struct amount live;

    /* Private; see part_at_peak. */
    struct saved_amount saved[LEVELS];
    bool changed;
};

struct live_block {
    uint64_t addr;
    uint64_t size;
    uint64_t block;  /* its size after rounding at LEVEL_LIVE; else `size` */
    uint64_t t_ns;   /* when it was allocated; 0 at LEVEL_HELD */
    uint32_t site;   /* index in ledger->sites */
    uint32_t serial; /* its number among the account's allocations at its level, modulo 2^32 */
    uint32_t part;   /* index in ledger->parts, plus one; 0 without a label */
};

struct live_context {
    struct event made;
    uint64_t code_bytes;
};

struct ledger {
    struct account **accounts; /* in order of first use; an account never moves */
    uint32_t account_count;
    struct site *sites; /* only grows; an index stays good, a pointer until the next event */
    uint32_t site_count;
    struct part *parts; /* grows as `sites` does */
    uint32_t part_count;
    struct addr_map contexts; /* of struct live_context, by handle */
    uint64_t t_ns;            /* the latest time seen */
    uint64_t events;
    uint64_t steps;     /* marks */
    uint64_t unmatched; /* frees of no live block, and allocations on top of one */

    /* Private. */
    uint32_t site_capacity, part_capacity;
    struct addr_map part_ids;
    struct account *by_device[MEMORY_KINDS][MAX_DEVICES + 1];
};

enum ledger_status {
    LEDGER_OK,
    LEDGER_UNMATCHED, /* a free of no live block: no total changed */
    LEDGER_INVALID,   /* a device, id or size out of range: ignored */
    LEDGER_NO_MEMORY, /* on the host: ignored */
};

/* What an event did. */
struct change {
    struct account *account; /* NULL for a step, and for a free of no live block */
    int sign;                /* +1: `block` was allocated; -1: freed; 0: no block or level */
    enum level level;
    struct live_block block; /* as it was allocated, whatever the free said */
    /* What the LEVEL_DRIVER site `block.site` gained, with a `sign` of 0. A context's end may empty
     * several sites, and reports none. */
    int64_t driver_bytes;
};

/* NULL if the host is out of memory. */
struct ledger *ledger_create(void);
void ledger_destroy(struct ledger *ledger);

/* A free needs only its memory kind, via and address. An allocation at a live block's address frees
 * that block first. EVENT_CONTEXT_END removes the driver's own memory for the context, but its
 * blocks need their own events. `change` may be NULL. */
enum ledger_status ledger_apply(struct ledger *ledger, const struct event *event,
                                struct change *change);

/* NULL if no event has named it. */
struct account *ledger_account(const struct ledger *ledger, int device, enum memory_kind memory);

/* Walks the live blocks of a level below BLOCK_LEVELS, in no order; start with *cursor = 0. The
 * reserved bytes of the driver's pools and graphs are in sites and totals, but are not blocks. */
bool account_next_block(const struct account *account, enum level level, size_t *cursor,
                        struct live_block *block);

// NOLINTBEGIN(bugprone-macro-parentheses): `site` is declared
/* The body must add no site. */
#define FOR_EACH_SITE(site, ledger)                 \
    for (const struct site *site = (ledger)->sites; \
         site && site < (ledger)->sites + (ledger)->site_count; site++)

#define FOR_EACH_SITE_OF(site, ledger, of_account) \
    FOR_EACH_SITE (site, ledger)                   \
        if (site->account == (of_account)->index)
// NOLINTEND(bugprone-macro-parentheses)

static inline uint64_t account_peak(const struct account *account, enum level level)
{
    return account->peaks[level].bytes[level];
}

/* Changes whenever the peak moves to another moment. */
static inline uint64_t account_peak_id(const struct account *account, enum level level)
{
    const uint64_t *bytes = account->peaks[level].bytes;
    return level == LEVEL_PROCESS
               ? bytes[level] * HASH_FACTOR + bytes[LEVEL_LIVE] + bytes[LEVEL_TENSOR]
               : bytes[level];
}

/* The level that answers "who uses the memory": LEVEL_USED where tensors are known, else
 * LEVEL_LIVE. */
enum level account_main_level(const struct account *account);

static inline uint64_t account_main_peak(const struct account *account)
{
    return account_peak(account, account_main_level(account));
}

/* For cuMemAllocAsync's pools and for graphs, only the reserved total is known, not its blocks. */
static inline bool is_reservation(enum level level, enum via via)
{
    return level == LEVEL_HELD && (via == VIA_POOL || via == VIA_GRAPH);
}

/* Whether the site's bytes are part of `level`'s total. PyTorch's segments (FLAG_FRAMEWORK, on the
 * host too) and other frameworks' (FLAG_SEGMENT) are not part of LEVEL_USED, since their tensors
 * are. */
static inline bool site_counts_in(const struct site *site, enum level level)
{
    if (level == LEVEL_PROCESS)
        return site->level == LEVEL_HELD || site->level == LEVEL_DRIVER;
    if (level != LEVEL_USED)
        return site->level == level;
    bool is_segment = (site->flags & FLAG_FRAMEWORK) &&
                      (site->flags & FLAG_SEGMENT || !owner_hides_tensors(site->owner));
    return site->level == LEVEL_TENSOR || (site->level == LEVEL_LIVE && !is_segment);
}

/* What the site, of any level, had live when its account's `level` was at its peak. */
struct amount site_at_peak(const struct ledger *ledger, const struct site *site, enum level level);

struct amount part_at_peak(const struct ledger *ledger, const struct part *part, enum level level);

/* Each owner's live bytes at a level. */
void ledger_owner_bytes(const struct ledger *ledger, const struct account *account,
                        enum level level, uint64_t bytes[OWNERS]);

/* The account's bytes at the ledger's time. */
static inline struct moment account_now(const struct ledger *ledger, const struct account *account)
{
    struct moment now = {
        ledger->t_ns, ledger->steps, {0}, account->context_bytes, account->code_bytes};
    for (int level = 0; level < LEVELS; level++)
        now.bytes[level] = account->bytes[level];
    return now;
}

static inline void tally_add(struct tally *total, const struct tally *more)
{
    if (more->allocs && (!total->allocs || more->min_bytes < total->min_bytes))
        total->min_bytes = more->min_bytes;
    total->max_bytes = max_u64(total->max_bytes, more->max_bytes);
    total->allocs += more->allocs;
    total->frees += more->frees;
    total->sum_bytes = min_u64(total->sum_bytes + more->sum_bytes, INT64_MAX);
    total->hits += more->hits;
    total->timed_frees += more->timed_frees;
    total->dur_ns += more->dur_ns;
    total->wait_ns += more->wait_ns;
}
