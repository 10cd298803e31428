/* Reports when each block of a trace is allocated and freed, at the held, live and tensor levels.
 * Across a summary stretch it compares with the next snapshot: the blocks that are gone end where
 * the events stopped, and the new ones begin. Its memory is proportional to the live blocks. One
 * thread at a time. */
#pragma once

#include "tools/runs/reading.h"

struct lifetime {
    uint64_t addr;
    uint64_t size;
    uint64_t from_ns;
    uint64_t stream;
    uint32_t stack;
    uint32_t site; /* index in ledger->sites; 0 for a mapping, which has none */
    uint8_t level; /* a range mapped with cuMemMap counts as LEVEL_HELD */
    uint8_t owner;
    bool has_address; /* if not, `addr` is the driver's handle */
    bool is_segment;  /* a live block that a framework splits into tensors */

    /* Private. */
    uint8_t space; /* the `via` of a handle, or 0 for an address */
    bool is_mapping;
    uint32_t listed_in; /* the last snapshot that had it */
};

/* Differs between any two blocks of an account that are live together. Never ADDR_MAP_NO_KEY. */
uint64_t lifetime_key(const struct lifetime *lifetime);

typedef void lifetime_fn(void *context, const struct account *account,
                         const struct lifetime *lifetime, uint64_t t_ns);

/* Set the first three fields, and leave the rest zero. */
struct lifetimes {
    lifetime_fn *began; /* may be NULL; after a summary stretch, `t_ns` lies in the past */
    lifetime_fn *ended;
    void *context;

    /* Private. */
    ARRAY_OF(struct addr_map) open; /* of struct lifetime, for each account */
    uint64_t known_ns;              /* the last time at which the blocks were known */
    uint32_t snapshots;
};

void lifetimes_observe(struct lifetimes *lifetimes, const struct trace *trace, enum item_kind kind,
                       const struct item *item);

/* Calls `visit` for each block that is still live, with the last time at which that is known. */
void lifetimes_visit(const struct lifetimes *lifetimes, const struct trace *trace,
                     lifetime_fn *visit);

void lifetimes_clear(struct lifetimes *lifetimes);

/* Whether it is part of what is in use, at an account's main level. */
static inline bool lifetime_in_use(const struct lifetime *lifetime, enum level main_level)
{
    return lifetime->level != LEVEL_HELD && !(lifetime->is_segment && main_level == LEVEL_USED);
}
