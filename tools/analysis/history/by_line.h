/* A trace's sites gathered by account and source line, with what each has live as a history is
 * replayed. Only sites that count in their account's main level are in it. The caller owns
 * it; one thread at a time. */
#pragma once

#include "base/units.h"
#include "tools/analysis/history/history.h"
#include "tools/runs/lines.h"

/* Which memory a finding is about. */
struct place {
    int16_t device;
    uint8_t memory;          /* enum memory_kind */
    struct short_text title; /* "device 0", "pinned" */
};

struct place place_of(const struct account *account);

/* The few bytes of pinned or host memory that a framework keeps. Text leaves them out, beside
 * other memory. */
bool place_is_trifling(const struct place *place, uint64_t peak_bytes);

/* Devices first, in order. It also sorts structs that begin with their place. */
int place_compare(const void *left, const void *right);

extern const char *const level_titles[BLOCK_LEVELS]; /* as text for people names them */

/* What the findings about a process rest on. The owner frees `gaps.items`. */
struct outline {
    const struct process *process;
    struct steps steps;
    ARRAY_OF(struct gap) gaps;
};

struct outline outline_of(const struct reading *reading, const struct history *history);

struct line_row {
    const struct line *line;
    uint32_t account; /* index in the ledger */
    struct amount live;
};

#define NO_ROW UINT32_MAX

struct by_line {
    ARRAY_OF(struct line_row) rows;
    uint32_t *row_of_site;    /* or NO_ROW */
    struct amount *site_live; /* by site */
    uint64_t *account_bytes;  /* by account */
    const struct ledger *ledger;
};

/* For a trace that has been read to its end. */
struct by_line by_line_make(struct reading *reading, line_fn *line_of_stack);

void by_line_clear(struct by_line *by_line);

/* Rewinds the history, with nothing live. */
void by_line_rewind(struct by_line *by_line, struct history *history);

/* The index of the row that the record changed, or NO_ROW. */
uint32_t by_line_apply(struct by_line *by_line, const struct record *record);
