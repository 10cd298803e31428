/* The MEMPOOL_* settings, for the shim and the command. One table gives each its environment
 * variable, its `mempool run` flag, its help and its row in the docs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each enum lists its values in the order of the option's `words`. */
enum pool_kind { POOL_AUTO, POOL_FINE, POOL_ROUND, POOL_NAIVE, POOL_ARENA, POOL_OFF, POOL_KINDS };
enum free_mode { FREE_SYNC, FREE_BARRIER };
enum swap_mode { SWAP_OFF, SWAP_SPILL, SWAP_AUTO };
enum unseen_mode { UNSEEN_READ, UNSEEN_FAULT };
enum fill_mode { FILL_OFF, FILL_ZERO, FILL_POISON };
enum plan_mode { PLAN_OFF, PLAN_AUTO };
enum start_mode { START_ON, START_PAUSED };
enum stacks_mode { STACKS_AUTO, STACKS_PYTHON, STACKS_NATIVE, STACKS_ALL, STACKS_OFF };
enum argv_mode { ARGV_SAFE, ARGV_ALL };
enum log_level { LOG_QUIET, LOG_INFO, LOG_DEBUG };
enum switch_mode { SWITCH_OFF, SWITCH_ON };

#define OPTION_UNLIMITED UINT64_MAX /* what `none` and `never` read as */

struct options {
    enum pool_kind pool;
    enum free_mode free;
    uint64_t page_bytes;
    uint64_t linear_cutoff;
    uint64_t reserve_percent;
    uint64_t idle_ns;
    uint64_t sleep_after_ns;
    enum switch_mode control;
    uint64_t limit_bytes;
    enum swap_mode swap;
    enum unseen_mode swap_unseen;
    uint64_t swap_limit_bytes; /* 0 for `auto` */
    enum fill_mode fill;
    enum plan_mode plan;
    enum switch_mode replace_torch;
    bool swap_replaces_torch; /* that is unset, so swapping turns it on if PyTorch starts */
    const char *trace;        /* the path pattern; NULL for `off` */
    uint64_t trace_limit_bytes;
    enum start_mode start;
    enum stacks_mode stacks;
    enum switch_mode audit;
    enum switch_mode holders;
    enum switch_mode nvtx_scopes;
    uint64_t host_min_bytes;
    const char *role; /* NULL: ask the launcher */
    enum argv_mode argv;
    enum log_level log;
};

struct option_row {
    const char *variable;     /* MEMPOOL_TRACE_LIMIT */
    const char *flag;         /* trace-limit */
    const char *default_text; /* the default, as a user would type it */
    const char *noun;         /* "a pool", for "... is not a pool" */
    const char *const *words; /* the choices, NULL-terminated; or NULL, with a `hint` */
    const char *hint;         /* what to type instead */
    const char *help;
    bool shapes_pool; /* `mempool replay` takes it too */
    bool needs_arena; /* for any word but the first, or any time but `never` */
    bool (*parse)(const struct option_row *row, const char *text, void *field);
    size_t offset; /* of the field in struct options */
};

extern const struct option_row option_rows[];
extern const size_t option_row_count;

struct option_error {
    char text[512]; /* one line, without the "mempool: " */
};

struct options options_default(void);

/* Reads `text` into `options`, which may point into it afterwards. Empty text means the default. */
bool options_set(struct options *options, const struct option_row *row, const char *text,
                 struct option_error *error);

/* The defaults, overridden by the environment. Once per process: text values are lasting copies. */
bool options_from_environment(struct options *options, struct option_error *error);

/* Some options work only on the arena, so they select it. If `pool_was_named` and that pool has no
 * arena, that is an error. */
bool options_choose_pool(struct options *options, bool pool_was_named, struct option_error *error);

/* One warning for each MEMPOOL_* variable that is not in the table. */
void options_warn_of_unknown(void);

/* Writes "a, b or c", or the hint. */
void option_choices(const struct option_row *row, char *out, size_t out_size);

const char *pool_kind_name(enum pool_kind kind);

static inline bool pool_kind_uses_arena(enum pool_kind kind)
{
    return kind == POOL_AUTO || kind == POOL_ARENA;
}
