/* mempool top: the memory of every running process under the shim, live. */
#include <langinfo.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/live/live_json.h"
#include "tools/live/terminal.h"
#include "tools/output/text.h"

static struct survey survey = {.timeout_ns = SURVEY_DEFAULT_TIMEOUT_NS};
static uint64_t period_ns = NS_PER_S;
static bool once;
static int sort = SORT_PID;

static bool locale_is_utf8(void)
{
    locale_t locale = newlocale(LC_CTYPE_MASK, "", NULL);
    bool is_utf8 = locale && strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
    if (locale)
        freelocale(locale);
    return is_utf8 && MB_CUR_MAX > 1;
}

static void print_text(struct screen *screen)
{
    if (survey.all.count)
        screen_add_heading(screen);
    else if (!survey.pids.count)
        screen_add(screen, ROW_PLAIN, NO_PROCESSES, "yours");
    FOR_EACH (process, &survey.all)
        screen_add_process(screen, process);
    FOR_EACH (process, &survey.all) {
        screen_add(screen, ROW_PLAIN, "%s", "");
        screen_add_detail(screen, process);
    }
    FOR_EACH (row, &screen->rows)
        puts(row->text);
    screen_clear(screen);
}

static bool show(const struct invocation *invocation)
{
    struct screen screen = {TEXT_COLUMNS, invocation->top, .has_blocks = locale_is_utf8()};
    if (!once && !invocation->json && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO))
        return terminal_run(&survey, screen, sort, period_ns);
    survey_ask(&survey);
    survey_wait(&survey, UINT64_MAX);
    screen_sort(survey.all.items, survey.all.count, sort);
    if (invocation->json)
        json_print(survey_json(&survey, invocation->top));
    else
        print_text(&screen);
    return survey_found_all(&survey);
}

static int run(const struct invocation *invocation)
{
    bool shown = survey_open(&survey, "top", invocation, period_ns) && show(invocation);
    survey_close(&survey);
    return shown ? STATUS_OK : STATUS_BAD_INPUT;
}

static const struct flag flags[] = {
    {"once", 0, ARGUMENT_NONE, &once, .help = "print every process once, as without a terminal"},
    {"every", 0, ARGUMENT_DURATION, &period_ns, .help = "how often to ask again (default 1s)"},
    {"sort", 0, ARGUMENT_WORD, &sort, .help = "the column to sort by (default pid)",
     .words = sort_words},
    SURVEY_TIMEOUT_FLAG(survey),
    {0},
};

const struct command top_command = {
    .name = "top",
    .operands = "[PID...]",
    .summary = "watch running processes: their tensors, caches, lines and growth",
    .description =
        "Shows each of your processes under the shim, or those named: its tensors, caches, "
        "libraries and context, its categories, its largest lines and what is growing. It asks the "
        "processes themselves, and reads no trace.\n"
        "Up and Down pick a process, Left and Right sort, PgUp and PgDn scroll, and q quits.",
    .takes = TAKES_JSON | TAKES_TOP,
    .flags = flags,
    .run = run,
};
