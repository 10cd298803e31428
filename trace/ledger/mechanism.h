/* Known ways in which a framework or library takes memory or time behind the user's line: one table
 * of pattern, name and way out. Keeps no state; any thread may call. */
#pragma once

#include "trace/catalog.h"
#include "trace/ledger/ledger.h"

enum mechanism_id {
    /* Told by a site's stack, owner and kind of memory. The first match counts. */
    MECHANISM_AUTOCAST_CACHE,
    MECHANISM_CUDNN_SEARCH,
    MECHANISM_CUPY_PLAN_CACHE,
    MECHANISM_CUFFT_PLAN_CACHE,
    MECHANISM_CUBLAS_WORKSPACES,
    MECHANISM_TORCH_LOAD,
    MECHANISM_PINNED_ROUNDING,
    /* Told by the order of events; see tools/analysis/mechanisms.h. */
    MECHANISM_STREAM_CACHE,
    MECHANISM_EMPTY_CACHE,
    MECHANISM_RELEASE_THRESHOLD,
    MECHANISMS
};

struct mechanism {
    const char *key;     /* for JSON */
    const char *name;    /* "autocast's weight cache" */
    const char *how;     /* a clause on what it does */
    const char *way_out; /* in the imperative */

    /* A site matches if all that is set does. The text is fnmatch patterns. */
    struct site_pattern {
        const char *file, *function; /* of one Python frame; the function is exact */
        const char *module;          /* of one native frame */
        uint16_t owners;             /* a bit for each enum owner */
        uint8_t levels;              /* a bit for each enum level; 0 if no site matches */
        uint8_t memory;              /* enum memory_kind */
        uint8_t flags;
        bool only_inference; /* the process has run no backward pass */
    } pattern;
    uint64_t fewest_blocks; /* any program may have fewer live, so they are no finding */
    bool is_transient;      /* its memory comes and goes, and so makes a spike */
};

extern const struct mechanism mechanisms[MECHANISMS];

/* NULL if the site matches none. */
const struct mechanism *mechanism_of(const struct ledger *ledger, const struct catalog *catalog,
                                     const struct site *site);

/* What one mechanism has live. */
struct mechanism_use {
    struct amount live;
    uint32_t stack;       /* of its largest site */
    uint64_t stack_bytes; /* that site's */
};

/* Fills `uses` for the moment when `peak` was highest, or for now if `peak` is LEVELS. A mechanism
 * with less than its `fewest_blocks` gets zeros. */
void mechanisms_in_use(const struct ledger *ledger, const struct catalog *catalog,
                       const struct account *account, enum level peak,
                       struct mechanism_use uses[MECHANISMS]);
