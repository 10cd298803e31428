#include "base/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/log.h"
#include "base/macros.h"
#include "base/nearest.h"
#include "base/units.h"

#define PREFIX "MEMPOOL_"

enum { MIN_CUTOFF = 20, MAX_CUTOFF = 34 };
/* A page is never larger than the smallest cutoff, nor smaller than the driver's alignment. */
enum { MIN_PAGE_BYTES = 512, MAX_PAGE_BYTES = 1 << MIN_CUTOFF };

/* Ignores blanks around the word, since .env files often have CRLF line endings. */
static bool is_word(const char *text, const char *word)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    size_t length = strlen(word);
    return strncasecmp(text, word, length) == 0 && !text[length + strspn(text + length, blanks)];
}

static bool read_word(const struct option_row *row, const char *text, void *field)
{
    for (unsigned i = 0; row->words[i]; i++) {
        if (is_word(text, row->words[i])) {
            *(unsigned *)field = i;
            return true;
        }
    }
    return false;
}

static bool read_unlimited(const char *text, void *field)
{
    if (!is_word(text, "none") && !is_word(text, "never"))
        return false;
    *(uint64_t *)field = OPTION_UNLIMITED;
    return true;
}

#define DEFINE_READER(name, accepted)                                             \
    static bool name(const struct option_row *row, const char *text, void *field) \
    {                                                                             \
        (void)row;                                                                \
        uint64_t *value = field;                                                  \
        return accepted;                                                          \
    }

DEFINE_READER(read_size, parse_size(text, value))
DEFINE_READER(read_size_or_none, read_unlimited(text, value) || parse_size(text, value))
DEFINE_READER(read_limit, read_unlimited(text, value) || (parse_size(text, value) && *value > 0))
DEFINE_READER(read_size_or_auto,
              is_word(text, "auto") ? !(*value = 0) : parse_size(text, value) && *value > 0)
DEFINE_READER(read_duration, read_unlimited(text, value) || parse_duration(text, value))
DEFINE_READER(read_percent, parse_count(text, value) && *value <= 100)
DEFINE_READER(read_cutoff, parse_count(text, value) && *value >= MIN_CUTOFF && *value <= MAX_CUTOFF)
DEFINE_READER(read_page, parse_size(text, value) && *value >= MIN_PAGE_BYTES &&
                             *value <= MAX_PAGE_BYTES && __builtin_popcountll(*value) == 1)

static bool read_text(const struct option_row *row, const char *text, void *field)
{
    (void)row;
    *(const char **)field = *text ? text : NULL;
    return true;
}

/* A path may hold %h, %p, %r, %q{VAR} and %%. */
static bool read_path(const struct option_row *row, const char *text, void *field)
{
    for (const char *mark = text; (mark = strchr(mark, '%')); mark += 2) {
        bool variable = mark[1] == 'q' && mark[2] == '{' && strchr(mark, '}');
        if (!variable && !(mark[1] && strchr("hpr%", mark[1])))
            return false;
    }
    return read_text(row, is_word(text, "off") ? "" : text, field);
}

#define WORDS(...) .parse = read_word, .words = ((const char *const[]){__VA_ARGS__, NULL})
#define ROW(name, flag_name, field, initial, what)                                           \
    .variable = PREFIX name, .flag = (flag_name), .offset = offsetof(struct options, field), \
    .default_text = (initial), .noun = (what)

const struct option_row option_rows[] = {
    {ROW("POOL", "pool", pool, "auto", "a pool"),
     WORDS("auto", "fine", "round", "naive", "arena", "off"),
     .help = "where blocks go; off only traces", .shapes_pool = true},
    {ROW("FREE", "free", free, "sync", "a way to free"), WORDS("sync", "barrier"),
     .help = "sync blocks the host as cudaFree does; barrier makes the device wait instead"},
    {ROW("PAGE_SIZE", "page-size", page_bytes, "4096", "a page size"), .parse = read_page,
     .hint = "a power of two from 512 to 1M",
     .help = "smallest block size of the round and naive pools", .shapes_pool = true},
    {ROW("LINEAR_CUTOFF", "linear-cutoff", linear_cutoff, "24", "a cutoff"), .parse = read_cutoff,
     .hint = "a number from 20 to 34",
     .help = "the round pool rounds sizes to powers of two up to 2^this, then to its multiples",
     .shapes_pool = true},
    {ROW("RESERVE", "reserve", reserve_percent, "5", "a percentage"), .parse = read_percent,
     .hint = "a whole number from 0 to 100",
     .help = "percent of the device that the cache leaves free", .shapes_pool = true},
    {ROW("IDLE", "idle", idle_ns, "1s", "a duration"), .parse = read_duration,
     .hint = "a time such as 500ms, 5s or 2min, or never",
     .help = "cached memory goes back to the driver after this long unused", .shapes_pool = true},
    {ROW("SLEEP_AFTER", "sleep-after", sleep_after_ns, "never", "a duration"),
     .parse = read_duration, .hint = "a time such as 30s or 5min, or never",
     .help = "move the arena to the host after this long without GPU work, until its next use",
     .needs_arena = true},
    {ROW("CONTROL", "control", control, "on", "a switch"), WORDS("off", "on"),
     .help = "the socket for commands given a pid, for neighbours and for IPC on the arena"},
    {ROW("LIMIT", "limit", limit_bytes, "none", "a limit"), .parse = read_limit,
     .hint = "a size such as 8G or 1.5GiB, or none",
     .help = "cap on device memory held, per device", .shapes_pool = true},
    {ROW("SWAP", "swap", swap, "off", "a way to swap"), WORDS("off", "spill", "auto"),
     .help = "offload to host memory what doesn't fit the device or the limit", .shapes_pool = true,
     .needs_arena = true},
    {ROW("SWAP_LIMIT", "swap-limit", swap_limit_bytes, "auto", "a limit"),
     .parse = read_size_or_auto, .hint = "a size such as 64G, or auto",
     .help = "cap on host memory for swapping; auto is a quarter of the host's"},
    {ROW("SWAP_UNSEEN", "swap-unseen", swap_unseen, "read", "a choice"), WORDS("read", "fault"),
     .help = "whether evicted blocks stay readable through pointers that the shim didn't see",
     .shapes_pool = true},
    {ROW("FILL", "fill", fill, "off", "a fill"), WORDS("off", "zero", "poison"),
     .help = "what to fill each new block with"},
    {ROW("PLAN", "plan", plan, "off", "a way to plan"), WORDS("off", "auto"),
     .help = "auto learns the repeating step and plans its blocks' addresses, on the arena",
     .shapes_pool = true, .needs_arena = true},
    {ROW("REPLACE_TORCH_ALLOCATOR", "replace-torch-allocator", replace_torch, "off", "a switch"),
     WORDS("off", "on"),
     .help = "allocate PyTorch's tensors from the arena, not its cache; if unset, on for swapping",
     .needs_arena = true},
    {ROW("TRACE", "trace", trace, "mempool-traces/%h.%p.jsonl", "a trace path"), .parse = read_path,
     .hint = "a path with %h (host), %p (pid), %r (rank), %q{VAR} or %%, or off",
     .help = "where the trace goes"},
    {ROW("TRACE_LIMIT", "trace-limit", trace_limit_bytes, "256M", "a size"),
     .parse = read_size_or_none, .hint = "a size such as 1G, 0 or none",
     .help = "size past which the trace gets summaries instead of events"},
    {ROW("START", "start", start, "on", "a way to start"), WORDS("on", "paused"),
     .help = "paused records only between start and stop calls"},
    {ROW("STACKS", "stacks", stacks, "auto", "a kind of stack"),
     WORDS("auto", "python", "native", "all", "off"), .help = "which frames to record"},
    {ROW("HOLDERS", "holders", holders, "on", "a switch"), WORDS("off", "on"),
     .help =
         "search Python's objects for `mempool holders`, and after a fatal out-of-memory error"},
    {ROW("AUDIT", "audit", audit, "off", "a switch"), WORDS("off", "on"),
     .help = "check the trace against CUPTI"},
    {ROW("NVTX_SCOPES", "nvtx-scopes", nvtx_scopes, "off", "a switch"), WORDS("off", "on"),
     .help = "the program's own NVTX ranges become scopes"},
    {ROW("HOST_MIN", "host-min", host_min_bytes, "64K", "a size"), .parse = read_size,
     .hint = "a size such as 64K or 1M", .help = "smallest host allocation that is traced"},
    {ROW("ROLE", "role", role, "", "a role"), .parse = read_text,
     .hint = "worker, server or any word", .help = "this process's role, if not the launcher's"},
    {ROW("ARGV", "argv", argv, "safe", "a choice"), WORDS("safe", "all"),
     .help = "safe masks the arguments that could be secrets; all records them as they are"},
    {ROW("LOG", "log", log, "info", "a log level"), WORDS("quiet", "info", "debug"),
     .help = "info is one line at exit with the trace's path; debug adds options and retries"},
};

const size_t option_row_count = COUNT_OF(option_rows);

void option_choices(const struct option_row *row, char *out, size_t out_size)
{
    snprintf(out, out_size, "%s", row->words ? row->words[0] : row->hint);
    for (size_t i = 1; row->words && row->words[i]; i++) {
        size_t used = strlen(out);
        snprintf(out + used, out_size - used, "%s%s", row->words[i + 1] ? ", " : " or ",
                 row->words[i]);
    }
}

bool options_set(struct options *options, const struct option_row *row, const char *text,
                 struct option_error *error)
{
    struct options changed = *options;
    if (row->parse(row, is_word(text, "") ? row->default_text : text,
                   (char *)&changed + row->offset)) {
        *options = changed;
        return true;
    }
    char choices[128];
    option_choices(row, choices, sizeof choices);
    snprintf(error->text, sizeof error->text, "%s=%.256s is not %s; use %s", row->variable, text,
             row->noun, choices);
    return false;
}

struct options options_default(void)
{
    struct options options = {0};
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++)
        row->parse(row, row->default_text, (char *)&options + row->offset);
    return options;
}

/* For a row of words or a duration. Empty for the first word, and for `never`. */
static struct short_text value_if_on(const struct options *options, const struct option_row *row)
{
    const void *field = (const char *)options + row->offset;
    struct short_text value = {""};
    if (row->words && *(const unsigned *)field > 0)
        snprintf(value.text, sizeof value.text, "%s", row->words[*(const unsigned *)field]);
    else if (!row->words && *(const uint64_t *)field != OPTION_UNLIMITED)
        value = format_duration(*(const uint64_t *)field);
    return value;
}

bool options_choose_pool(struct options *options, bool pool_was_named, struct option_error *error)
{
    if (options->swap != SWAP_OFF && options->plan != PLAN_OFF) {
        snprintf(
            error->text, sizeof error->text,
            "MEMPOOL_SWAP places blocks itself, so it can't go with MEMPOOL_PLAN; leave one out");
        return false;
    }
    if (options->swap != SWAP_OFF && options->sleep_after_ns != OPTION_UNLIMITED) {
        snprintf(error->text, sizeof error->text,
                 "memory under MEMPOOL_SWAP can't sleep; leave it or MEMPOOL_SLEEP_AFTER out");
        return false;
    }
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        struct short_text value =
            row->needs_arena ? value_if_on(options, row) : (struct short_text){""};
        if (!value.text[0] || options->pool == POOL_ARENA)
            continue;
        if (pool_was_named && options->pool != POOL_AUTO) {
            snprintf(error->text, sizeof error->text,
                     "%s=%s needs the arena, not MEMPOOL_POOL=%s; leave one of the two out",
                     row->variable, value.text, pool_kind_name(options->pool));
            return false;
        }
        options->pool = POOL_ARENA;
    }
    return true;
}

/* A .env file with CRLF line endings would otherwise put a CR in the trace's name. */
static size_t length_less_line_end(const char *text)
{
    size_t length = strlen(text);
    while (length > 0 && strchr("\r\n", text[length - 1]))
        length--;
    return length;
}

bool options_from_environment(struct options *options, struct option_error *error)
{
    /* Copied, since the program may overwrite its environment later, as setproctitle does. */
    static char *copies[COUNT_OF(option_rows)];
    *options = options_default();
    for (size_t i = 0; i < option_row_count; i++) {
        const char *text = getenv(option_rows[i].variable);
        copies[i] = text ? strndup(text, length_less_line_end(text)) : NULL;
        if (copies[i] && !options_set(options, &option_rows[i], copies[i], error))
            return false;
    }
    const char *replace = getenv(PREFIX "REPLACE_TORCH_ALLOCATOR");
    options->swap_replaces_torch =
        options->swap != SWAP_OFF && (!replace || length_less_line_end(replace) == 0);
    return options_choose_pool(options, copies[0] && !is_word(copies[0], ""), error);
}

static void warn_if_unknown(const char *name, size_t length)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < option_row_count; i++) {
        size_t distance = edit_distance(name, length, option_rows[i].variable);
        if (distance < least) {
            least = distance;
            nearest = option_rows[i].variable;
        }
    }
    if (least > 0)
        log_error("%.*s is not a setting and is ignored; did you mean %s?", (int)length, name,
                  nearest);
}

void options_warn_of_unknown(void)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) == 0)
            warn_if_unknown(*entry, strcspn(*entry, "="));
}

const char *pool_kind_name(enum pool_kind kind)
{
    return option_rows[0].words[kind];
}
