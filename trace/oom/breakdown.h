/* Splits an account's memory at one moment into shares that add up. Reads a ledger, and keeps no
 * state of its own. */
#pragma once

#include "trace/ledger/ledger.h"

enum share {
    SHARE_TENSORS,         /* but for the libraries' workspaces, which are theirs */
    SHARE_FRAMEWORK_CACHE, /* in a framework's segments, and in no tensor */
    SHARE_GRAPH_POOLS,     /* the same for segments made during a capture, and the driver's own */
    SHARE_OWNER,           /* plus an enum owner: its blocks and workspaces */
    SHARE_DRIVER_POOLS = SHARE_OWNER + OWNERS, /* reserved for stream-ordered blocks, and in none */
    SHARE_POOL,                                /* cached by our pool, or lost to rounding */
    SHARE_CONTEXT,
    SHARE_CODE,
    SHARE_LOCAL,
    SHARE_STREAMS,
    SHARE_EVENTS,
    SHARE_GRAPHS,
    SHARE_DRIVER_REUSE, /* kept after streams and graphs were destroyed */
    SHARE_DRIVER_OTHER, /* a raised limit, a green context, or of a kind that the trace omits */
    SHARES
};

struct breakdown {
    uint64_t bytes[SHARES];
    /* What NVML's latest figure for the process had beyond all that the trace knew of then. */
    uint64_t remainder_bytes;
    bool has_driver_figure;
    uint64_t total_bytes; /* the shares and the remainder */
    /* The part of the owners' shares that is a framework's cache whose tensors aren't traced. */
    uint64_t opaque_bytes;
    /* The part of SHARE_FRAMEWORK_CACHE that is each framework's, and whose segments it has most
     * of. */
    uint64_t cache_bytes[OWNERS];
    uint8_t framework; /* enum owner */
};

struct breakdown breakdown_now(const struct ledger *ledger, const struct account *account);
struct breakdown breakdown_at_peak(const struct ledger *ledger, const struct account *account,
                                   enum level level);

/* The shares from SHARE_CONTEXT on, and the remainder. */
uint64_t breakdown_driver_bytes(const struct breakdown *breakdown);

/* What a site of LEVEL_DRIVER with this `via` is, for people: "streams", "local memory". */
const char *driver_memory_title(enum via via);

const char *share_key(enum share share);   /* for JSON: "framework_cache", "nccl" */
const char *share_title(enum share share); /* for people: "graph pools", "NCCL" */

/* The same, but names the framework whose cache it is: "JAX's cache". */
const char *breakdown_title(const struct breakdown *breakdown, enum share share);

/* Of owner_framework(owner). */
const struct framework_titles {
    const char *cache, *segments;
} * framework_titles(enum owner owner);
