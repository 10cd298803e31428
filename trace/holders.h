/* What one search for holders found: the paths by which Python keeps the largest groups of device
 * tensors alive. It has no pointers, so it is copied whole to the catalog and over the control
 * socket. The wording is here because the exit report and the command share it. No shared state. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { HOLDER_MAX_GROUPS = 32, HOLDER_PATH_BYTES = 256 };

/* What a path goes through. Of several, the last in this order counts. */
enum holder_kind {
    HELD_BY_REFERENCE,
    HELD_BY_NATIVE_CODE,
    HELD_BY_CLOSURE,
    HELD_BY_LRU_CACHE,
    HELD_BY_GRAPH,
    HELD_BY_TRACEBACK,
    HELD_BY_CYCLE,
    HOLDER_KINDS
};

extern const char *const holder_kind_words[HOLDER_KINDS];

/* Each storage counts once, under the shortest path to it. */
struct holder_group {
    uint64_t bytes, storages;
    uint64_t viewed_bytes; /* of `bytes`, what the tensors cover */
    uint32_t kind;         /* enum holder_kind */
    char path[HOLDER_PATH_BYTES];
};

struct holders {
    uint64_t t_ns;        /* in the trace's time; 0 without a trace */
    uint64_t objects;     /* that were looked at */
    uint64_t found_bytes; /* in all groups, also those too small to be listed */
    uint64_t live_bytes;  /* in all tensors, by the trace; 0 without one */
    uint8_t at_failure;   /* the program was dying of an out-of-memory error */
    uint8_t stopped;      /* at its limit of time or objects, so it missed some */
    uint8_t lacks_graphs; /* and gradients, which it was not safe to read */
    uint32_t group_count;
    struct holder_group groups[HOLDER_MAX_GROUPS]; /* the largest first */
};

struct holder_sentence {
    char text[320]; /* "" if there is nothing to say */
};

/* How a group is held and what would free it, unless its path or a larger group's note says so. */
struct holder_sentence holder_note(const struct holders *holders, uint32_t index);

/* What the search didn't see. */
struct holder_sentence holders_caveat(const struct holders *holders);
