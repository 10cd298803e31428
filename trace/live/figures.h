/* What a running process says of its memory on one GPU, for `mempool top` and `mempool metrics`.
 * The shim's writer thread makes it from the ledger, at a cost that follows the number of sites. It
 * has no pointers, and travels whole over the control socket. */
#pragma once

#include <limits.h>

#include "trace/ledger/unseen_arrays.h"
#include "trace/live/floors.h"
#include "trace/oom/watch.h"

/* Changes whenever these structs do without changing their size. */
#define LIVE_LAYOUT 2

enum {
    LIVE_LARGEST = 32, /* lines; several native stacks may turn out to be one line */
    LIVE_GROWING = 16,
    LIVE_FRAMES = 24,
    LIVE_MODULES = 24,
    LIVE_PATH_BYTES = 512, /* a longer one loses its start */
    LIVE_NAME_BYTES = 96,
};

/* Memory that rises steadily while a healthy job starts. */
enum warm_up {
    WARM_UP_LOADING, /* a model is built or loaded, however long that takes */
    WARM_UP_MODULES, /* CUDA loads each kernel on its first launch */
    WARM_UP_NONE,
};

/* The sites of one Python line, or else of one native stack. */
struct live_line {
    struct amount live;
    struct floor_parts floor;
    uint64_t built_up_bytes;    /* over the whole run's rounds; see trend_grown_bytes */
    char what[LIVE_NAME_BYTES]; /* "pinned", "streams"; "" for device memory in use */
    char file[LIVE_PATH_BYTES / 2], function[LIVE_NAME_BYTES]; /* "" for a native stack */
    uint32_t number;
    uint32_t depth;
    uint64_t warm_up;                        /* an enum warm_up, for what made its floor rise */
    struct native_frame frames[LIVE_FRAMES]; /* a module is an index in `modules`, plus one */
};

struct live_module {
    char path[LIVE_PATH_BYTES], build_id[LIVE_NAME_BYTES];
};

/* Managed memory is counted with pinned: both are the whole process's. */
enum live_floor { LIVE_FLOOR_IN_USE, LIVE_FLOOR_TOTAL, LIVE_FLOOR_PINNED, LIVE_FLOORS };

struct live_totals {
    char program[LIVE_NAME_BYTES]; /* the script, module or executable */
    char command[LIVE_PATH_BYTES]; /* with secrets masked */
    char trace_path[PATH_MAX];     /* "" if it writes no regular file */
    char gpu_name[LIVE_NAME_BYTES];
    char notice[LIVE_PATH_BYTES]; /* the first thing that the shim said it can't see */
    uint64_t unseen_arrays;       /* a set of enum unseen_arrays */
    int64_t rank;                 /* or NO_RANK */
    uint64_t capacity_bytes;      /* of the GPU, or MEMPOOL_LIMIT if that is less */
    uint64_t steps, failures, retries;
    uint64_t in_use_bytes, peak_bytes, pinned_bytes, managed_bytes;
    struct breakdown breakdown;
    struct category_split categories; /* of what is in use */

    struct floor_parts floors[LIVE_FLOORS];
    uint64_t compared_ns; /* see floors_compared_ns */
    uint64_t interval_ns, intervals;
    uint64_t history_bytes[FLOOR_INTERVALS]; /* the floor of the memory in use, oldest first */
};

struct live_figures {
    uint32_t layout, line_count, module_count;
    struct live_totals totals;
    struct live_line lines[LIVE_LARGEST + LIVE_GROWING];
    struct live_module modules[LIVE_MODULES];
};

struct live_site_lines;

/* Starts zeroed. One thread at a time. */
struct live_watch {
    struct floors floors;
    struct live_site_lines *sites;
    uint32_t site_count, site_capacity;
    struct {
        struct category_split split;
        uint64_t due_ns;
    } categories[MAX_DEVICES];
};

/* As floors_tick. It also does ahead what would make the first answer slow. */
void live_tick(struct live_watch *watch, const struct ledger *ledger, const struct catalog *catalog,
               uint64_t t_ns);

/* The caller frees the result. NULL if the host is out of memory. */
struct live_figures *live_figures_of(struct live_watch *watch, const struct oom_watch *oom,
                                     const struct ledger *ledger, const struct catalog *catalog,
                                     int device, uint64_t t_ns);
