/* mempool doctor: whether everything works on this machine, and what to do where it doesn't. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/command.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/driver_probe.h"
#include "tools/output/json.h"
#include "tools/output/text.h"

static const char *python = "python3";
static bool only_probes;

static const char *const status_words[] = {[DOCTOR_OK] = "ok",
                                           [DOCTOR_ABSENT] = "absent",
                                           [DOCTOR_SKIPPED] = "skipped",
                                           [DOCTOR_PROBLEM] = "problem"};

static void print_text(const doctor_results *all)
{
    FOR_EACH (result, all) {
        size_t indent = (size_t)printf("%-9s%-10s", status_words[result->status], result->check);
        char *detail = text_safe(result->detail);
        text_print_hanging(detail, indent);
        free(detail);
        if (result->remedy)
            text_print_hanging(result->remedy, (size_t)printf("%*s-> ", (int)indent, ""));
    }
    text_print("A process leaves no trace until it uses CUDA. If one used a GPU and left none, see "
               "that its launcher passes LD_PRELOAD on: sudo, ssh and containers don't.");
}

static void print_json(const doctor_results *all, bool healthy)
{
    json_t *checks = json_array();
    FOR_EACH (result, all)
        json_push(checks,
                  json_pack("{s:s, s:s, s:o, s:o}", "check", result->check, "verdict",
                            status_words[result->status], "detail", json_text(result->detail),
                            "remedy", json_text(result->remedy)));
    json_print(json_pack("{s:b, s:o}", "ok", healthy, "checks", checks));
}

static int run(const struct invocation *invocation)
{
    if (only_probes)
        return driver_probe() ? STATUS_OK : STATUS_FAILED_CHECK;

    doctor_results all = doctor_run_checks(python);
    bool healthy = true;
    FOR_EACH (result, &all)
        healthy &= result->status != DOCTOR_PROBLEM;
    if (invocation->json)
        print_json(&all, healthy);
    else
        print_text(&all);
    FOR_EACH (result, &all)
        free(result->detail);
    free(all.items);
    return healthy ? STATUS_OK : STATUS_FAILED_CHECK;
}

static const struct flag flags[] = {
    {"python", 0, ARGUMENT_PATH, &python, .help = "the Python to check (default python3)"},
    {"probe", 0, ARGUMENT_NONE, &only_probes,
     .help = "check nothing; only allocate and free one block, as the checks do"},
    {0},
};

const struct command doctor_command = {
    .name = "doctor",
    .summary = "check that everything works on this machine",
    .description = "Checks the settings, the driver, the hook, Python lines, PyTorch's tensors, "
                   "CUPTI and nsys by trying each, and says what to do about each problem. Exits 1 "
                   "if there is one; an optional part that is absent is no problem.",
    .takes = TAKES_JSON,
    .flags = flags,
    .run = run,
};
