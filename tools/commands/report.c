/* mempool report: one HTML page about a run, which needs no network. */
#include "tools/command.h"
#include "tools/output/file.h"
#include "tools/output/text.h"
#include "tools/report/page.h"
#include "tools/report/run_report.h"
#include "tools/runs/overwrite.h"

#define DEFAULT_OUTPUT "mempool-report.html"

static const char *output_path = DEFAULT_OUTPUT;

static bool write_report(const struct run *run)
{
    struct run_report report;
    bool written = run_report_read(&report, run) && output_write(output_path, page_print, &report);
    if (written && !output_is_stdout(output_path))
        text_print("Wrote %s; open it in a browser.", output_path);
    run_report_clear(&report);
    return written;
}

static int run_command(const struct invocation *invocation)
{
    struct run run;
    if (!run_choose(&run, invocation))
        return STATUS_BAD_INPUT;
    bool written = output_is_safe_to_write(output_path, invocation, &run) && write_report(&run);
    run_clear(&run);
    return written ? STATUS_OK : STATUS_BAD_INPUT;
}

const struct command report_command = {
    .name = "report",
    .operands = "[TRACE...]",
    .summary = "write one HTML page about a run, which needs no network",
    .description =
        "The page has the findings in words, memory over time, the blocks by address, a flame "
        "graph of the peak, size classes, a table of lines, and the ranks side by side.\n"
        "Long traces are thinned to keep it under 10 MB, and every peak stays exact. Eight "
        "processes are shown in full; --rank or --pid picks another.",
    .takes = TAKES_TRACES,
    .flags = (const struct flag[]){{"output", 'o', ARGUMENT_PATH, &output_path,
                                    .help = "where to write; - is standard output "
                                            "(default " DEFAULT_OUTPUT ")"},
                                   {0}},
    .run = run_command,
};
