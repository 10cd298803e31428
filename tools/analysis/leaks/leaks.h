/* Which lines keep growing, how fast, and how long the device has left. */
#pragma once

#include "tools/analysis/leaks/caches.h"

struct leak {
    const struct line *line;
    struct growth growth;
    struct amount live;              /* at the last tick */
    bool in_graph;                   /* one of the forward-pass lines that grow together */
    const struct line *library_line; /* of its largest growing stack; or NULL */
};

/* Blocks that pile up and are then freed at once. */
struct pile {
    const struct line *line;
    struct growth growth; /* while it piles up */
    uint64_t bursts;
    uint64_t most_bytes; /* that one burst freed */
};

struct account_leaks {
    struct place place;
    struct growth growth; /* of all its leaks */
    bool retained_graph;
    bool room_known;             /* not for host memory, or a device of unknown size */
    uint64_t room_bytes;         /* between the peak and a full device, or MEMPOOL_LIMIT */
    ARRAY_OF(struct leak) lines; /* the fastest first */
    ARRAY_OF(struct pile) piles; /* the largest first */
};

struct leaks {
    struct outline outline;
    enum tick_source source;
    ARRAY_OF(struct account_leaks) accounts; /* devices first; only those with a finding */
    cache_list caches;                       /* they grow, but are no leaks */
};

/* For a trace that has been read to its end. The result outlives the reading. */
struct leaks leaks_find(struct reading *reading, struct history *history);
void leaks_clear(struct leaks *leaks);

/* Until the room is used up at `rate`; UINT64_MAX if that can't be said. */
uint64_t leaks_left(const struct account_leaks *account, double rate);
