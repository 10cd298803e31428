/* Formats events and catalog entries as JSON lines. No state, so any thread may call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "trace/catalog.h"
#include "trace/event.h"
#include "trace/ledger/ledger.h"
#include "trace/text.h"

enum { TRACE_FORMAT = 1 };

/* The words that the trace, and so every output, uses for the enums of event.h. */
extern const char *const event_kind_words[EVENT_KINDS];
extern const char *const memory_words[MEMORY_KINDS];
extern const char *const via_words[VIAS];
extern const char *const owner_words[OWNERS];
extern const char *const owner_titles[OWNERS]; /* for people: "PyTorch" */
extern const char *const level_words[LEVELS];
extern const char *const table_words[CATALOG_TABLES]; /* the kind of each table's lines */

/* Each appends whole lines to `out`. Times count from the start line. */
void format_event(struct text_buffer *out, const struct event *event);
void format_start(struct text_buffer *out, const struct process_info *process);
void format_end(struct text_buffer *out, const struct process_end *end);

/* How much of a catalog is in the file. Starts zeroed. */
struct catalog_cursor {
    uint32_t last_id[CATALOG_TABLES];
    uint64_t devices; /* a bit each */
};

/* Appends the entries that are new since the last call; a few loads when there are none. Call it
 * after taking a batch of events from the ring and before formatting them or a summary. */
void format_catalog(struct text_buffer *out, const struct catalog *catalog,
                    struct catalog_cursor *cursor);

/* The same, but only the entries that `until`, another cursor of this catalog, has passed. */
void format_catalog_until(struct text_buffer *out, const struct catalog *catalog,
                          struct catalog_cursor *cursor, const struct catalog_cursor *until);

/* The fields of a "holders" line, which --json prints too. A new reference, or NULL. */
struct json_t *format_holders(const struct holders *holders);
