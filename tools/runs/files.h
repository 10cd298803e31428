/* Finds the trace files that an operand names, and reads their start lines. Call from the main
 * thread. */
#pragma once

#include <stdio.h>

#include "tools/runs/run.h"
#include "tools/runs/untraced.h"
#include "trace/read/input.h"

typedef ARRAY_OF(struct process) process_list;

bool is_folder(const char *operand);
bool is_named_like_a_trace(const char *path);

/* A path that can be read repeatedly: the operand, or a temporary copy if it is a pipe. The caller
 * frees it. NULL after one line on stderr. */
char *files_rereadable_path(const char *operand, const char *name);

#define NO_TRACE_HINT \
    "a program leaves none until it uses CUDA; if it did use a GPU, run `mempool doctor`"

/* Each appends processes without a label or offset. False after one line on stderr. A folder with
 * no traces gives the snapshots of PyTorch's that lie directly in it. */
bool files_add_file(process_list *processes, const char *operand);
bool files_add_folder(process_list *processes, process_list *snapshots, const char *folder,
                      struct untraced *untraced);

/* A name in the temporary folder, for mkstemp or mkdtemp. The caller frees it. */
char *temporary_pattern(void);

/* An unlinked file there, open for writing and reading. NULL, with errno set, on failure. */
FILE *temporary_file(void);

void process_clear(struct process *process);

/* Logs the error under the name by which the user knows the file. */
void log_read_error(const struct process *process, const struct read_error *error);
