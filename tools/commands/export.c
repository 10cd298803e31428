/* mempool export: a run in the formats of other tools. */
#include <unistd.h>

#include "base/log.h"
#include "base/macros.h"
#include "tools/export/export.h"
#include "tools/output/file.h"
#include "tools/output/text.h"
#include "tools/plan/from_trace.h"
#include "tools/runs/overwrite.h"

enum format { NO_FORMAT = -1, PERFETTO, FOLDED, TORCH, EVENTS, LIFETIMES, FORMATS };

#define IN(format) (1U << (format))
#define NOT_GIVEN UINT64_MAX
#define DEFAULT_MIN_BYTES MIB

static const char *const format_words[] = {"perfetto", "folded",    "torch",
                                           "events",   "lifetimes", NULL};

static const struct {
    bool (*print)(FILE *file, void *export);
    const char *default_path;
    const char *next_step;
} formats[FORMATS] = {
    [PERFETTO] = {export_perfetto, "mempool-perfetto.json", "open it at ui.perfetto.dev"},
    [FOLDED] = {export_folded, "mempool-stacks.folded", "give it to flamegraph.pl or speedscope"},
    [TORCH] = {export_snapshot, "mempool-snapshot.pickle", "open it at pytorch.org/memory_viz"},
    [EVENTS] = {export_events, "mempool-events.csv", "it has a row for each event"},
    [LIFETIMES] = {export_lifetimes, "mempool-lifetimes.csv", "`mempool plan` reads it"},
};

static int format = NO_FORMAT, measure = -1;
static const char *output_path;
static uint64_t from_ns, to_ns = NOT_GIVEN, min_bytes = NOT_GIVEN, device = ANY_DEVICE;
static bool native;

static bool flags_suit_format(void)
{
    const struct {
        const char *name;
        bool given;
        unsigned formats;
    } uses[] = {
        {"from", from_ns != 0, IN(PERFETTO) | IN(TORCH) | IN(EVENTS)},
        {"to", to_ns != NOT_GIVEN, IN(PERFETTO) | IN(TORCH) | IN(EVENTS)},
        {"min-size", min_bytes != NOT_GIVEN, IN(PERFETTO)},
        {"measure", measure >= 0, IN(FOLDED)},
        {"native", native, IN(FOLDED) | IN(TORCH)},
        {"device", device != ANY_DEVICE, IN(LIFETIMES)},
    };
    for (size_t i = 0; i < COUNT_OF(uses); i++) {
        if (uses[i].given && !(uses[i].formats & IN(format))) {
            log_error("--%s doesn't apply to --format %s; leave it out", uses[i].name,
                      format_words[format]);
            return false;
        }
    }
    return true;
}

static bool flags_agree(void)
{
    if (format == NO_FORMAT)
        log_error("export needs --format; use perfetto, folded, torch, events or lifetimes");
    else if (from_ns > to_ns)
        log_error("--from is later than --to; both count from the start of the run");
    else if (format == TORCH && output_is_stdout(output_path) && isatty(STDOUT_FILENO))
        log_error("a snapshot is binary, and standard output is a terminal; give -o a file");
    else
        return flags_suit_format();
    return false;
}

static int run_export(const struct invocation *invocation)
{
    struct run run;
    if (!flags_agree() || !run_choose(&run, invocation))
        return STATUS_BAD_INPUT;
    struct export export = {
        .run = &run,
        .from_ns = from_ns,
        .to_ns = to_ns,
        .min_bytes = min_bytes == NOT_GIVEN ? DEFAULT_MIN_BYTES : min_bytes,
        .device = device,
        .measure = measure < 0 ? FOLD_PEAK : measure,
        .native = native,
    };
    const char *path = output_path ? output_path : formats[format].default_path;
    bool written = output_is_safe_to_write(path, invocation, &run) &&
                   output_write(path, formats[format].print, &export);
    if (written && !output_is_stdout(output_path))
        text_print("Wrote %s; %s.", path, formats[format].next_step);
    run_clear(&run);
    return written ? STATUS_OK : STATUS_BAD_INPUT;
}

static const struct flag flags[] = {
    {"format", 'f', ARGUMENT_WORD, &format, "what to write", format_words},
    {"output", 'o', ARGUMENT_PATH, &output_path,
     .help = "where to write; - is standard output (default: a file named for the format)"},
    {"from", 0, ARGUMENT_DURATION, &from_ns,
     .help = "perfetto, torch, events: start this long into the run"},
    {"to", 0, ARGUMENT_DURATION, &to_ns, .help = "the same, for where to stop"},
    {"min-size", 0, ARGUMENT_SIZE, &min_bytes,
     .help = "perfetto: the smallest block that gets a slice (default 1M)"},
    {"measure", 0, ARGUMENT_WORD, &measure, "folded: which bytes (default peak)",
     (const char *const[]){"peak", "failure", "end", "allocated", NULL}},
    {"native", 0, ARGUMENT_NONE, &native,
     .help = "folded, torch: keep the native frames beneath Python's"},
    {"device", 0, ARGUMENT_COUNT, &device,
     .help = "lifetimes: this device (default: the one with the highest peak)"},
    {0},
};

const struct command export_command = {
    .name = "export",
    .operands = "--format FORMAT [TRACE...]",
    .summary = "write a run for Perfetto, flame graphs, PyTorch's memory_viz, or as CSV",
    .description =
        "perfetto is a timeline with counters, calls and the lives of large blocks. folded is "
        "stacks for a flame graph. torch is a snapshot for PyTorch's memory_viz. events is CSV "
        "with a row for each event, and lifetimes is CSV for `mempool plan`.",
    .takes = TAKES_TRACES,
    .flags = flags,
    .run = run_export,
};
