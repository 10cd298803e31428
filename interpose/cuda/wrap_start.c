/* cuInit, and the profiler calls that resume and pause the trace under MEMPOOL_START=paused. */
#include "interpose/cuda/handlers.h"
#include "interpose/frameworks/arrays/bfc.h"
#include "interpose/process/process.h"
#include "trace/record/recorder.h"

/* Starts nothing: a program that merely checks for a GPU writes no trace. */
CUresult hooked_init(REAL(cuInit) real, unsigned flags)
{
    process_configure();
    if (settings.trace)
        bfc_hook_new_libraries();
    return real(flags);
}

CUresult hooked_profiler_start(REAL(cuProfilerStart) real)
{
    process_activate();
    if (settings.start == START_PAUSED)
        recorder_resume();
    return real();
}

CUresult hooked_profiler_stop(REAL(cuProfilerStop) real)
{
    process_activate();
    if (settings.start == START_PAUSED)
        recorder_pause();
    return real();
}
