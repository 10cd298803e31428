/* Which call stacks of a process keep growing, how fast, and how long the device has left. Stacks
 * are judged first and only then gathered into lines, so the grouping never changes a verdict.
 * One thread at a time for each reading. */
#pragma once

#include "tools/analysis/history/by_line.h"
#include "tools/analysis/leaks/blind_spots.h"
#include "tools/analysis/leaks/trend.h"
#include "trace/ledger/mechanism.h"

/* The stacks of one line that grow, or grew, in one kind of memory. */
struct leak {
    struct place place;
    const struct line *line;
    enum growth_kind kind;
    struct growth growth;
    struct amount live;
    struct instant until; /* its last gain */
    bool in_graph;        /* one of the forward-pass lines that grow together */
    bool is_peak;         /* of the whole account, in summaries; it has no line of its own */
    struct sawtooth sawtooth;

    /* Of its largest stack. */
    uint64_t largest_bytes;
    uint8_t via, owner;
    bool in_private_pool;
    bool is_lost;                      /* a block or two that it failed to free */
    const struct mechanism *mechanism; /* or NULL */
    const struct line *library_line;   /* or NULL */
    line_list frames;                  /* if asked for */
};

typedef ARRAY_OF(struct leak) leak_list; /* the fastest first */

struct account_leaks {
    struct place place;
    struct growth growth; /* of all its leaks */
    bool trains;          /* a backward pass has run */
    bool retained_graph;
    bool keeps_gradients; /* what backward passes allocate grows too */
    bool room_known;      /* not for host memory, or a device of unknown size */
    uint64_t room_bytes;  /* between the peak and a full device, or MEMPOOL_LIMIT */
    leak_list lines;
    leak_list sawtooths; /* no leaks, since they are freed in bursts */
};

struct leaks {
    struct outline outline;
    enum verdict verdict;
    bool blind_spots[BLIND_SPOTS];
    ARRAY_OF(struct account_leaks) accounts; /* devices first; only those with a finding */
    leak_list levelled, undecided;
    leak_list caches;      /* undecided too: one generation's key-value cache, or a leak */
    leak_list temporaries; /* undecided too: always freed, but larger each time */
};

/* For a trace that has been read to its end. The result outlives the reading. */
struct leaks leaks_find(struct reading *reading, struct history *history, bool with_frames);
void leaks_clear(struct leaks *leaks);

/* Sets `room_known` and `room_bytes`. */
void leaks_find_room(const struct trace *trace, const struct account *account,
                     struct account_leaks *leaks);

/* Until the room is used up at `rate`; UINT64_MAX if that can't be said. */
uint64_t leaks_left(const struct account_leaks *account, double rate);

/* A clause on the largest of `caches`, `undecided` or `temporaries` in `memories`, which has a bit
 * for each enum memory_kind; NULL if there is none. The caller frees it. */
char *leaks_undecided_reason(const struct leaks *leaks, unsigned memories);

const char *leak_what(const struct leak *leak); /* such as "cache"; NULL for blocks in use */

uint64_t whole_bytes(double rate); /* rounded */
