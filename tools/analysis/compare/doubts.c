#include "tools/analysis/compare/doubts.h"

#include <signal.h>
#include <stdlib.h>

enum { SIGNAL_STATUS_BASE = 128 };

void doubt_add(doubt_list *doubts, enum doubt_kind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    *ARRAY_PUSH(doubts) = (struct doubt){kind, must_vformat(format, arguments)};
    va_end(arguments);
}

/* Ctrl-C doesn't count: it is how a server's run usually ends. */
static bool was_killed(const struct process_end *end)
{
    return end->status > SIGNAL_STATUS_BASE && end->status < SIGNAL_STATUS_BASE + NSIG &&
           end->status != SIGNAL_STATUS_BASE + SIGINT;
}

static void doubt_process(doubt_list *doubts, const struct process_stats *process)
{
    const char *label = process->process->label;
    if (ran_out_of_memory(process))
        doubt_add(doubts, DOUBT_UNANSWERABLE,
                  "%s ran out of memory, so the trace doesn't show what it needs; see `mempool "
                  "peak`",
                  label);
    else if (process->process->is_snapshot)
        doubt_add(doubts, DOUBT_INCOMPLETE,
                  "%s is a snapshot, which has only PyTorch's allocator, and only the part of the "
                  "run that its history kept",
                  label);
    else if (!process->ended)
        doubt_add(doubts, DOUBT_INCOMPLETE,
                  "the trace of %s stops after %s with no end: the process was killed or is still "
                  "running, its storage failed, or the file was cut",
                  label, format_duration(process->length_ns).text);
    else if (was_killed(&process->end))
        doubt_add(doubts, DOUBT_INCOMPLETE, "%s was ended by signal %d after %s", label,
                  process->end.status - SIGNAL_STATUS_BASE,
                  format_duration(process->length_ns).text);
    if (process->lacks_lines)
        doubt_add(doubts, DOUBT_INCOMPLETE, "lines are missing from the trace of %s", label);
    if (process->missed.count)
        doubt_add(doubts, DOUBT_INCOMPLETE, "CUPTI saw %s allocated in %s that the shim didn't",
                  format_size(process->missed.bytes).text, label);
}

void doubts_about_run(doubt_list *doubts, const struct run_stats *stats)
{
    if (stats->run->outdated_by)
        doubt_add(doubts, DOUBT_UNANSWERABLE,
                  "the last run wrote no trace, and an older run can't be judged in its "
                  "place; to check the older one, remove %s",
                  stats->run->outdated_by);
    if (stats->run->left_out_trace)
        doubt_add(doubts, DOUBT_INCOMPLETE,
                  "%s is another process of this run; name it too, or its folder",
                  stats->run->left_out_trace);
    if (stats->run->empty_trace)
        doubt_add(doubts, DOUBT_INCOMPLETE,
                  "%s is empty: its process was killed as it began, or its storage failed",
                  stats->run->empty_trace);
    FOR_EACH (process, &stats->processes)
        doubt_process(doubts, process);
}

bool doubts_include(const doubt_list *doubts, enum doubt_kind kind)
{
    FOR_EACH (doubt, doubts)
        if (doubt->kind == kind)
            return true;
    return false;
}

void doubts_clear(doubt_list *doubts)
{
    FOR_EACH (doubt, doubts)
        free(doubt->text);
    free(doubts->items);
}
