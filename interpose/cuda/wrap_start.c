/* The calls that start CUDA, and those that start and stop a profile. */
#include "interpose/cuda/handlers.h"
#include "interpose/process/process.h"
#include "trace/record/recorder.h"

/* Only the options: a program that merely asks whether there is a GPU leaves no trace behind. */
CUresult hooked_init(REAL(cuInit) real, unsigned flags)
{
    process_configure();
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
