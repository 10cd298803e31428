/* A short history of a running process, from which `mempool top` tells what is growing. It keeps
 * floors: the least that a site or an account had in each interval, which temporaries don't raise.
 * The intervals double in length until the history covers about six minutes, and then it slides.
 * Its size follows the number of sites. One thread at a time. */
#pragma once

#include "trace/ledger/ledger.h"

enum {
    FLOOR_INTERVALS = 24,
    FLOOR_PARTS = 6,         /* of the history; noise rises through all six once in 720 times */
    FLOOR_COMPARED_PART = 2, /* the last part is compared with this one */
};

struct floor_series {
    uint64_t low_bytes;                   /* in the interval under way */
    uint64_t past_bytes[FLOOR_INTERVALS]; /* oldest first */
};

struct account_floors {
    struct floor_series in_use, total;
};

/* Starts zeroed. */
struct floors {
    uint32_t count; /* intervals that have ended */

    /* Private. */
    uint32_t doublings;
    uint64_t began_ns;          /* the interval under way */
    struct floor_series *sites; /* both by index in the ledger */
    struct account_floors *accounts;
    uint32_t site_count, account_count, site_capacity, account_capacity;
    bool failed; /* the host was out of memory */
};

/* The floor in each of FLOOR_PARTS equal parts of the history; the last reaches until now. Those of
 * several sites may be added. */
struct floor_parts {
    uint64_t bytes[FLOOR_PARTS];
};

/* Call for every event that frees a block, right after ledger_apply. */
void floors_observe_free(struct floors *floors, const struct ledger *ledger,
                         const struct change *change);

/* Call several times a second, with the trace's time. Calls malloc. */
void floors_tick(struct floors *floors, const struct ledger *ledger, uint64_t t_ns);

void floors_clear(struct floors *floors);

/* Never NULL; all zero for one that is newer than the last interval. */
const struct floor_series *floors_of_site(const struct floors *floors, uint32_t site);
const struct account_floors *floors_of_account(const struct floors *floors, uint32_t account);

struct floor_parts floors_in_parts(const struct floors *floors, const struct floor_series *series);

uint64_t floors_interval_ns(const struct floors *floors);

/* The time from the compared part to the last; 0 while the history is too short for parts. */
uint64_t floors_compared_ns(const struct floors *floors);

static inline void floor_parts_add(struct floor_parts *sum, const struct floor_parts *more)
{
    for (int part = 0; part < FLOOR_PARTS; part++)
        sum->bytes[part] += more->bytes[part];
}

/* How much the floor has risen over floors_compared_ns; negative if it fell. */
static inline int64_t floor_rise_bytes(const struct floor_parts *parts)
{
    return (int64_t)(parts->bytes[FLOOR_PARTS - 1] - parts->bytes[FLOOR_COMPARED_PART]);
}

/* Whether the floor never fell, and rose in all parts but one. The first part may be set-up. */
bool floor_rises_steadily(const struct floor_parts *parts);

/* Whether it rose under half as much in the last two parts as in the two before, as a cache does
 * that is filling up. */
static inline bool floor_slows(const struct floor_parts *parts)
{
    const uint64_t *last = &parts->bytes[FLOOR_PARTS - 1];
    return 2 * (last[0] - last[-2]) < last[-2] - last[-4];
}
