/* Chooses the traces that a command reads: the processes of one run, on a common clock. This reads
 * little more than each file's first and last lines; reading.h reads the rest. Call from the main
 * thread; a run is read-only afterwards. */
#pragma once

#include "tools/alloc.h"
#include "tools/command.h"
#include "trace/catalog.h"

#define DEFAULT_TRACE_FOLDER "mempool-traces"

struct process {
    char *path;  /* can be opened any number of times, even for a pipe */
    char *name;  /* of the file, as the user knows it */
    char *label; /* unique in the run: "rank 3", "server 0", "node7 pid 4242" */
    const struct process_info *info;
    uint64_t offset_ns; /* add it to a time in the trace to get the time since the run began */
    uint64_t file_bytes;
    bool was_named;   /* by an operand, not found in a folder */
    bool is_running;  /* it has just answered on its control socket */
    bool is_snapshot; /* of PyTorch's, which `path` is a translation of; see tools/import */

    struct catalog *start; /* private: owns `info` */
};

/* Never empty. Ordered by role, then rank, so the processes of a role are next to each other. */
struct run {
    ARRAY_OF(struct process) processes;
    uint64_t unix_ns;   /* when its first process began */
    bool library_lines; /* --library-lines: for tools/runs/lines.c */

    /* Files which show that this is not the whole of the last run (untraced.h); or NULL. */
    char *outdated_by;    /* what a later run left in place of a trace */
    char *empty_trace;    /* of this run or a later one */
    char *left_out_trace; /* of this run, beside one that was named */
};

/* Chooses by the operands, --rank and --pid: all named files, and the newest run under the named
 * folders. False after one line on stderr, with nothing to clear. */
bool run_choose(struct run *run, const struct invocation *invocation);

/* The same from one operand, for a command that reads two runs. */
bool run_choose_from(struct run *run, const char *operand, const struct invocation *invocation);

void run_clear(struct run *run);

/* The time since its first process began. */
uint64_t run_age_ns(const struct run *run);

/* "the run begun 2027-01-01 09:30:00, 2.50 h ago: python train.py, in FILE", for the caller to
 * free. */
char *run_describe(const struct run *run);

/* "python train.py --epochs 3", without the program's folder, for the caller to free. */
char *process_command_line(const struct process *process);
