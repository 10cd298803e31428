/* mempool metrics: the figures of `mempool top` for Prometheus. */
#include "base/clock.h"
#include "base/log.h"
#include "tools/live/interrupt.h"
#include "tools/live/prometheus.h"
#include "tools/output/file.h"
#include "tools/runs/overwrite.h"

#define ONCE UINT64_MAX

static struct survey survey = {.timeout_ns = SURVEY_DEFAULT_TIMEOUT_NS};
static uint64_t period_ns = ONCE;
static const char *path = "-";

static bool print_metrics(FILE *file, void *invocation)
{
    prometheus_write(file, &survey, ((const struct invocation *)invocation)->top);
    return true;
}

static bool print_nothing(FILE *file, void *unused)
{
    (void)file, (void)unused;
    return true;
}

static bool write_once(const struct invocation *invocation)
{
    survey_ask(&survey);
    survey_wait(&survey, UINT64_MAX);
    ARRAY_SORT(&survey.all, monitored_by_pid);
    return output_write(path, print_metrics, (void *)invocation);
}

/* Only the first write must succeed: a disk that is full for a while shouldn't end the monitoring.
 * The file is left empty, since a collector would serve its last figures for ever. */
static bool keep_writing(const struct invocation *invocation)
{
    interrupt_catch();
    for (bool is_first = true; !interrupt_has_come(); is_first = false) {
        uint64_t due_ns = clock_now_ns() + min_u64(period_ns, INT64_MAX);
        if (!write_once(invocation) && is_first)
            return false;
        while (clock_now_ns() < due_ns && !interrupt_has_come())
            survey_poll(&survey, due_ns, -1);
    }
    return output_write(path, print_nothing, NULL);
}

static bool write_metrics(const struct invocation *invocation)
{
    if (period_ns != ONCE && output_is_stdout(path)) {
        log_error("--every needs a file to keep up to date, such as -o mempool.prom");
        return false;
    }
    if (!output_is_safe_to_write(path, invocation, NULL))
        return false;
    return period_ns == ONCE ? write_once(invocation) && survey_found_all(&survey)
                             : keep_writing(invocation);
}

static int run(const struct invocation *invocation)
{
    bool done = survey_open(&survey, "metrics", invocation, period_ns) && write_metrics(invocation);
    survey_close(&survey);
    return done ? STATUS_OK : STATUS_BAD_INPUT;
}

static const struct flag flags[] = {
    {"output", 'o', ARGUMENT_PATH, &path, .help = "replace this file, atomically"},
    {"every", 0, ARGUMENT_DURATION, &period_ns,
     .help = "write it this often until interrupted, then empty it"},
    SURVEY_TIMEOUT_FLAG(survey),
    {0},
};

const struct command metrics_command = {
    .name = "metrics",
    .operands = "[PID...]",
    .summary = "the figures of top, in Prometheus's text format",
    .description =
        "Prints the figures of each of your processes under the shim, or of those named. "
        "For node_exporter's textfile collector: mempool metrics -o DIR/mempool.prom "
        "--every 15s",
    .takes = TAKES_TOP,
    .flags = flags,
    .run = run,
};
