#include "interpose/process/process.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/log.h"
#include "base/macros.h"
#include "trace/record/profiler/nvtx.h"
#include "trace/record/recorder.h"

struct options settings;

static pthread_once_t configured = PTHREAD_ONCE_INIT, started = PTHREAD_ONCE_INIT;
atomic_bool process_has_started;

/* compute-sanitizer checks accesses against the driver's allocations, so a pool would hide overruns
 * and uses after free. */
static bool under_compute_sanitizer(void)
{
    return getenv("NV_SANITIZER_INJECTION_PORT_BASE") != NULL;
}

static void log_given_options(void)
{
    log_debug("the shim is in process %d", getpid());
    for (size_t row = 0; row < option_row_count; row++) {
        const char *value = getenv(option_rows[row].variable);
        if (value)
            log_debug("%s=%s", option_rows[row].variable, value);
    }
}

static void configure(void)
{
    HOLD_CANCELLATION();
    struct option_error error;
    if (!options_from_environment(&settings, &error)) {
        log_error("%s", error.text);
        _exit(STATUS_BAD_OPTION);
    }
    log_set_level(settings.log);
    log_given_options();
    options_warn_of_unknown();
    if (settings.pool != POOL_OFF && under_compute_sanitizer()) {
        log_info("compute-sanitizer is attached, so the pool is off");
        settings.pool = POOL_OFF;
    }
}

void process_configure(void)
{
    pthread_once(&configured, configure);
}

static void start(void)
{
    HOLD_CANCELLATION();
    process_configure();
    nvtx_start();
    recorder_start(&settings);
    atomic_store(&process_has_started, true);
}

void process_activate_slowly(void)
{
    static THREAD_LOCAL bool activating;
    if (activating)
        return;
    int saved_errno = errno;
    activating = true;
    pthread_once(&started, start);
    activating = false;
    errno = saved_errno;
}

void process_atfork_child(void)
{
    started = (pthread_once_t)PTHREAD_ONCE_INIT;
    atomic_store(&process_has_started, false);
    recorder_atfork_child();
}
