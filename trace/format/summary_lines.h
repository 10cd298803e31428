/* The records of a gap's lines, which summary.c writes and trace/read/restore.c reads. A summary is
 * a sequence of these lines, closed by a `summary` line. */
#pragma once

#include "trace/format/fields.h"
#include "trace/format/summary.h"
#include "trace/ledger/tables.h"

enum summary_line_kind {
    LINE_GAP,
    LINE_ACCOUNT,
    LINE_MOMENT,
    LINE_KEPT,
    LINE_SITE,
    LINE_PART,
    LINE_BLOCK,
    LINE_SUMMARY,
    SUMMARY_LINE_KINDS
};

struct gap_line {
    uint64_t t_ns;
    uint8_t reason;
};

struct account_line {
    uint64_t t_ns;
    struct account account; /* its totals and counters only */
};

enum { MOMENT_OF_USAGE = LEVELS, MOMENT_KINDS };

struct moment_line {
    struct moment moment;
    int16_t device;
    uint8_t memory;
    uint8_t of; /* the level whose peak this is, or MOMENT_OF_USAGE */
};

/* Events that the ledger keeps whole. */
enum kept_kind { KEPT_FIRST_CONTEXT, KEPT_CONTEXT, KEPT_USAGE, KEPT_FAILURE, KEPT_KINDS };

struct kept_line {
    struct event event;
    uint64_t code_bytes; /* of a KEPT_CONTEXT */
    uint8_t as;
};

struct site_name {
    struct site_key key;
    int16_t device;
    uint8_t memory;
};

struct site_line {
    struct site_name name;
    uint64_t t_ns;
    struct amount live;
    struct amount at_peak[LEVELS];
    struct tally tally;
};

struct part_line {
    struct site_name name;
    uint32_t label;
    struct amount live;
    struct amount at_peak[LEVELS];
};

struct block_line {
    struct site_name name;
    struct live_block block;
    uint32_t label;
};

struct closing_line {
    uint64_t t_ns;
    uint64_t lines; /* before it, in this summary */
    uint64_t events;
    uint64_t steps;
    uint64_t unmatched;
    uint8_t kind;
};

union summary_line {
    struct gap_line gap;
    struct account_line account;
    struct moment_line moment;
    struct kept_line kept;
    struct site_line site;
    struct part_line part;
    struct block_line block;
    struct closing_line closing;
};

extern const struct line_layout summary_layouts[SUMMARY_LINE_KINDS];
