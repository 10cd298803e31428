#include "trace/format/summary_lines.h"

#include "trace/format/format.h"

const char *const gap_words[GAP_REASONS] = {"limit", "stall", "pause"};

static const char *const summary_words[SUMMARY_KINDS] = {"totals", "snapshot", "resume"};
static const char *const moment_words[MOMENT_KINDS] = {
    "held_peak", "live_peak", "tensor_peak", "driver_peak", "used_peak", "process_peak", "usage"};
static const char *const kept_words[KEPT_KINDS] = {"first_context", "context", "usage", "oom"};

#define ROW(label, member, ...) FIELD(label, RECORD, member, __VA_ARGS__)
#define NEEDED(label, member, ...) \
    ROW(label, member, __VA_ARGS__, .always = EVERY_KIND, .needed = EVERY_KIND)
#define NUMBER(label, member) ROW(label, member, ANY_NUMBER)

#define PLACE_ROWS(device, memory) \
    NEEDED("dev", device, A_DEVICE), NEEDED("mem", memory, ONE_OF(memory_words, MEMORY_KINDS))

/* NOLINTBEGIN(bugprone-macro-parentheses): `of` is a member's name */
#define BYTES_ROWS(of)                                                                         \
    NEEDED("held", of.bytes[LEVEL_HELD], ANY_NUMBER),                                          \
        NEEDED("live", of.bytes[LEVEL_LIVE], ANY_NUMBER),                                      \
        NEEDED("tensor", of.bytes[LEVEL_TENSOR], ANY_NUMBER),                                  \
        NEEDED("used", of.bytes[LEVEL_USED], ANY_NUMBER), NUMBER("context", of.context_bytes), \
        NUMBER("code", of.code_bytes), NUMBER("driver", of.bytes[LEVEL_DRIVER])
/* NOLINTEND(bugprone-macro-parentheses) */

#define RECORD struct gap_line
static const struct field gap_rows[] = {
    NEEDED("t", t_ns, ANY_NUMBER),
    NEEDED("why", reason, ONE_OF(gap_words, GAP_REASONS)),
};
#undef RECORD

#define RECORD struct account_line
static const struct field account_rows[] = {
    NEEDED("t", t_ns, ANY_NUMBER),
    PLACE_ROWS(account.device, account.memory),
    BYTES_ROWS(account),
    NUMBER("slack", account.slack_bytes),
    NUMBER("reserved", account.reserved_bytes),
    NUMBER("contexts", account.contexts_made),
    NUMBER("usages", account.usages),
    NUMBER("failures", account.failures),
    NUMBER("retries", account.retries),
    NUMBER("missed", account.missed),
    NUMBER("missed_bytes", account.missed_bytes),
};
#undef RECORD

#define RECORD struct moment_line
static const struct field moment_rows[] = {
    NEEDED("of", of, ONE_OF(moment_words, MOMENT_KINDS)),
    NUMBER("at", moment.t_ns),
    NUMBER("steps", moment.step),
    PLACE_ROWS(device, memory),
    BYTES_ROWS(moment),
};
#undef RECORD

#define RECORD struct kept_line
static const struct field kept_rows[] = {
    NEEDED("of", as, ONE_OF(kept_words, KEPT_KINDS)),
    NUMBER("code", code_bytes),
};
#undef RECORD

#define RECORD struct site_name
static const struct field name_rows[] = {
    PLACE_ROWS(device, memory),
    NEEDED("level", key.level, ONE_OF(level_words, BLOCK_LEVELS)),
    ROW("stack", key.stack, UP_TO(CATALOG_MAX_ID)),
    ROW("scope", key.scope, UP_TO(CATALOG_MAX_ID)),
    ROW("owner", key.owner, ONE_OF(owner_words, OWNERS)),
    ROW("via", key.via, ONE_OF(via_words, VIAS)),
    ROW("framework", key.flags, THE_BIT(FLAG_FRAMEWORK)),
    ROW("segment", key.flags, THE_BIT(FLAG_SEGMENT)),
    ROW("capture", key.flags, THE_BIT(FLAG_CAPTURE)),
    ROW("backward", key.flags, THE_BIT(FLAG_BACKWARD)),
};
#undef RECORD

#define RECORD struct site_line
#define PEAK_ROWS(label, level) \
    NUMBER(label "_bytes", at_peak[level].bytes), NUMBER(label "_count", at_peak[level].count)
#define EVERY_PEAK_ROWS                                                             \
    PEAK_ROWS("held_peak", LEVEL_HELD), PEAK_ROWS("live_peak", LEVEL_LIVE),         \
        PEAK_ROWS("tensor_peak", LEVEL_TENSOR), PEAK_ROWS("used_peak", LEVEL_USED), \
        PEAK_ROWS("driver_peak", LEVEL_DRIVER), PEAK_ROWS("process_peak", LEVEL_PROCESS)
static const struct field site_rows[] = {
    NEEDED("t", t_ns, ANY_NUMBER),
    NEEDED("bytes", live.bytes, ANY_NUMBER),
    NUMBER("count", live.count),
    NUMBER("allocs", tally.allocs),
    NUMBER("frees", tally.frees),
    NUMBER("sum", tally.sum_bytes),
    NUMBER("min", tally.min_bytes),
    NUMBER("max", tally.max_bytes),
    NUMBER("hits", tally.hits),
    NUMBER("timed_frees", tally.timed_frees),
    NUMBER("dur", tally.dur_ns),
    NUMBER("wait", tally.wait_ns),
    EVERY_PEAK_ROWS,
};
#undef RECORD

#define RECORD struct part_line
static const struct field part_rows[] = {
    NEEDED("label", label, UP_TO(CATALOG_MAX_ID)),
    NEEDED("bytes", live.bytes, UP_TO(MAX_EVENT_BYTES)),
    NUMBER("count", live.count),
    EVERY_PEAK_ROWS,
};
#undef RECORD

#define RECORD struct block_line
static const struct field block_rows[] = {
    NEEDED("addr", block.addr, AN_ADDRESS),
    NEEDED("size", block.size, UP_TO(MAX_EVENT_BYTES)),
    ROW("block", block.block, UP_TO(MAX_EVENT_BYTES)),
    NUMBER("at", block.t_ns),
    ROW("serial", block.serial, UP_TO(UINT32_MAX)),
    ROW("label", label, UP_TO(CATALOG_MAX_ID)),
};
#undef RECORD

#define RECORD struct closing_line
static const struct field closing_rows[] = {
    NEEDED("t", t_ns, ANY_NUMBER),
    NEEDED("kind", kind, ONE_OF(summary_words, SUMMARY_KINDS)),
    NEEDED("lines", lines, ANY_NUMBER),
    NUMBER("events", events),
    NUMBER("steps", steps),
    NUMBER("unmatched", unmatched),
};
#undef RECORD

#define TABLE(rows) (&(const struct field_table)FIELD_TABLE(rows))

/* A kept event needs no more fields than a reading of the driver's figures does. */
const struct line_layout summary_layouts[SUMMARY_LINE_KINDS] = {
    [LINE_GAP] = {"gap", EVERY_KIND, {TABLE(gap_rows)}},
    [LINE_ACCOUNT] = {"account", EVERY_KIND, {TABLE(account_rows)}},
    [LINE_MOMENT] = {"moment", EVERY_KIND, {TABLE(moment_rows)}},
    [LINE_KEPT] = {"kept", 1 << EVENT_USAGE, {TABLE(kept_rows), &event_fields}},
    [LINE_SITE] = {"site", EVERY_KIND, {TABLE(name_rows), TABLE(site_rows)}},
    [LINE_PART] = {"part", EVERY_KIND, {TABLE(name_rows), TABLE(part_rows)}},
    [LINE_BLOCK] = {"block", EVERY_KIND, {TABLE(name_rows), TABLE(block_rows)}},
    [LINE_SUMMARY] = {"summary", EVERY_KIND, {TABLE(closing_rows)}},
};
