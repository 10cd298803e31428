/* The thread that formats an excerpt of the window and writes it as the trace's splice, so that
 * neither the writer nor the file thread, for which the program may wait, is held up by it. Only
 * the writer thread calls. */
#pragma once

#include "base/watchdog.h"
#include "trace/file/splice.h"
#include "trace/record/recent/window.h"

/* Starts zeroed, and is never freed. While `busy`, its thread owns all but the atomics. */
struct dump {
    struct excerpt excerpt;
    const struct catalog *catalog;
    const struct trace_file *trace; /* written up to the excerpt's end */
    const struct process_end *end;  /* at exit: the splice then goes into the trace; else NULL */
    uint64_t trace_bytes;           /* at exit */
    bool succeeded;

    atomic_bool busy;
    atomic_bool cancelled; /* set it to end the work early */
    atomic_bool has_end;   /* the splice has the end line, and the trace may be cut short */
    _Atomic uint64_t progress_ns;
    _Atomic pid_t tid;
    struct eventcount idle; /* signalled when `busy` is cleared */

    /* Private. */
    bool has_thread;
    struct splice_writer splice;
    struct eventcount work;
};

/* Starts the thread, unless it runs already. False if the host has none to spare. */
bool dump_prepare(struct dump *dump);

/* Begins to write `excerpt`, which isn't empty. */
void dump_submit(struct dump *dump);

void dump_atfork_child(struct dump *dump);
