/* The pieces of text that several commands print about a run. `top` caps the rows of a ranking. */
#pragma once

#include "tools/analysis/ranks.h"
#include "tools/output/table.h"
#include "tools/output/text.h"

/* One line: the command, who ran it, for how long, and how it ended. */
void print_process_heading(const struct process_stats *process);

/* A sentence for each stretch of a trace that has summaries instead of events. */
void print_gaps(const struct process *process, const struct gap *gaps, size_t count);

/* "after 1.20 s and 3 steps". */
struct phrase {
    char text[64];
};
struct phrase phrase_when(uint64_t t_ns, uint64_t steps);

/* A short label, and text that wraps beside it. */
void print_labelled(const char *label, const char *text);

/* False for the few bytes of pinned or host memory beside a process's main memory. */
bool is_worth_detail(const struct process_stats *process, const struct account_stats *account);

/* The shares that aren't zero, the remainder and the total; and whether only blocks are known. */
void print_breakdown(const struct breakdown *breakdown, enum memory_kind memory);

/* `heading` names the last column; the rows past `top` are added up in one. */
void print_line_amounts(const line_amounts *amounts, const char *heading, uint64_t top);

/* `frames` under a heading that names their line; nothing if there are none. */
void print_stack(const struct line *line, const line_list *frames);

/* The roles, the highest peaks, each outlier, shared GPUs and stray contexts. */
void print_ranks(const struct run_stats *stats, const struct ranks *ranks, uint64_t top);

/* Of those, only the outliers and the lines in which they differ. */
void print_outliers(const struct ranks *ranks, uint64_t top);

/* Under `heading`, the roles and their outliers; nothing for a run of one process. */
void print_roles(const struct compared_run *compared, const char *heading, uint64_t top);

/* Says which of several processes is shown in full, and how to see another. */
void print_focus(const struct process_stats *focus, bool for_its_failure);
