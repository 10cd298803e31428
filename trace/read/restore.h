/* Reads summaries back into a ledger. A summary's lines are staged until its closing line, so a
 * truncated one changes nothing. Call on the ledger's thread. */
#pragma once

#include "trace/format/summary_lines.h"
#include "trace/read/parse.h"

/* Starts zeroed; the owner frees `staged.data`. */
struct restoring {
    struct text_buffer staged;
    uint64_t lines;
    uint32_t warm_up_function; /* see graph_warm_up.h */
};

/* For the kinds between LINE_GAP and LINE_SUMMARY. */
bool restore_stage(struct restoring *restoring, const struct catalog *catalog,
                   enum summary_line_kind kind, const struct value *line,
                   struct parse_error *fault);

/* Applies the staged lines. After an error the ledger may only be destroyed. */
bool restore_finish(struct restoring *restoring, const struct closing_line *closing,
                    struct ledger *ledger, struct parse_error *fault);
