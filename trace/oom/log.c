/* Prints the out-of-memory report as the process exits. It has no debug information at hand, so a
 * native stack is named by its module, and `mempool peak` gives the line. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/units.h"
#include "trace/frame_paths.h"
#include "trace/oom/report.h"

enum { LINES_SHOWN = 5 };

struct named_amount {
    char *name;
    uint64_t bytes;
};

static const char *calling_module(const struct catalog *catalog, uint32_t stack)
{
    const struct native_part *native =
        catalog_native(catalog, catalog_stack(catalog, stack)->native);
    for (uint32_t i = 0; i < native->depth; i++) {
        const char *path = catalog_module(catalog, native->frames[i].module)->path;
        if (*path && !is_cuda_module(path))
            return basename(path);
    }
    return "the program";
}

/* NULL if there is no such line, or if the host is out of memory. */
static char *name_of_line(const struct catalog *catalog, struct source_line line)
{
    char *name = NULL;
    if (line.file && asprintf(&name, "%s:%u in %s", short_path(relative_path(catalog, line.file)),
                              line.line, line.function) < 0)
        return NULL;
    return name;
}

/* NULL if the host is out of memory. */
static char *name_of_stack(const struct catalog *catalog, uint32_t stack)
{
    struct source_line line = catalog_user_line(catalog, stack);
    if (line.file)
        return name_of_line(catalog, line);
    if (!stack)
        return strdup(NO_STACK_NAME);
    char *name = NULL;
    int length = asprintf(&name, "native stack %u, in %s", stack, calling_module(catalog, stack));
    return length < 0 ? NULL : name;
}

/* The line to blame may be in an allocation wrapper, so it is named with its caller. NULL if it has
 * none, or if the host is out of memory. */
static char *name_with_caller(const struct catalog *catalog, uint32_t stack)
{
    struct source_line line = catalog_user_line(catalog, stack);
    char *inner = name_of_line(catalog, line), *name = NULL;
    char *outer = name_of_line(catalog, catalog_user_caller(catalog, stack, line));
    if (inner && outer && asprintf(&name, "%s, called at %s", inner, outer) < 0)
        name = NULL;
    free(inner);
    free(outer);
    return name;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct named_amount *)a)->name, ((const struct named_amount *)b)->name);
}

static int by_bytes(const void *a, const void *b)
{
    const struct named_amount *x = a, *y = b;
    return x->bytes == y->bytes ? by_name(a, b) : x->bytes < y->bytes ? 1 : -1;
}

/* Leaves each line's sum in one of its entries, and 0 in the others. */
static void rank_lines(struct named_amount *lines, size_t count)
{
    qsort(lines, count, sizeof *lines, by_name);
    for (size_t i = 1; i < count; i++) {
        if (by_name(&lines[i - 1], &lines[i]) == 0) {
            lines[i].bytes += lines[i - 1].bytes;
            lines[i - 1].bytes = 0;
        }
    }
    qsort(lines, count, sizeof *lines, by_bytes);
}

/* Ranks the lines by their part in `cause`, or by their live bytes if that is CAUSE_NONE. */
static void log_lines(const struct oom_report *report, const struct catalog *catalog,
                      enum oom_cause cause, bool in_libraries, const char *title)
{
    struct named_amount *lines = calloc(report->live_site_count + 1, sizeof *lines);
    if (!lines)
        return;
    size_t count = 0;
    for (size_t i = 0; i < report->live_site_count; i++) {
        const struct oom_site *live_site = &report->live_sites[i];
        uint64_t bytes =
            cause == CAUSE_NONE ? live_site->live.bytes : live_site->blamed_bytes[cause];
        if (!bytes)
            continue;
        char *name =
            name_of_line(catalog, in_libraries ? catalog_library_line(catalog, live_site->stack)
                                               : (struct source_line){0});
        if (!name && cause != CAUSE_NONE)
            name = name_with_caller(catalog, live_site->stack);
        if (!name && (!in_libraries || cause != CAUSE_NONE))
            name = name_of_stack(catalog, live_site->stack);
        if (name)
            lines[count++] = (struct named_amount){name, bytes};
    }
    rank_lines(lines, count);

    if (count)
        log_error("%s:", title);
    for (size_t i = 0; i < count; i++) {
        if (i < LINES_SHOWN && lines[i].bytes)
            log_error("%12s  %s", format_size(lines[i].bytes).text, lines[i].name);
        free(lines[i].name);
    }
    free(lines);
}

static void log_categories(const struct category_split *split)
{
    if (!split_has_model(split))
        return;
    log_error("what the %s in use was for:", format_size(split_total(split)).text);
    for (enum category each = 0; each < CATEGORIES; each++)
        if (split->of[each].bytes)
            log_error("%12s  %s", format_size(split->of[each].bytes).text, category_titles[each]);
}

/* MEMPOOL_LIMIT doesn't count the driver's own memory, so the total may be above it. */
static void log_breakdown(const struct oom_report *report)
{
    const struct breakdown *breakdown = &report->breakdown;
    if (report->cap == CAUSE_LIMIT && breakdown->total_bytes > report->held_bytes)
        log_error("this process had %s under its limit, and %s of the driver's own memory:",
                  format_size(report->held_bytes).text,
                  format_size(breakdown->total_bytes - report->held_bytes).text);
    else
        log_error("this process had %s%s", format_size(breakdown->total_bytes).text,
                  breakdown->total_bytes ? ":" : "");
    for (enum share share = 0; share < SHARES; share++)
        if (breakdown->bytes[share])
            log_error("%12s  %s", format_size(breakdown->bytes[share]).text,
                      breakdown_title(breakdown, share));
    if (breakdown->remainder_bytes > 0)
        log_error("%12s  remainder", format_size(breakdown->remainder_bytes).text);
}

static void log_holders(const struct holders *holders)
{
    if (!holders || !holders->at_failure)
        return;
    if (holders->group_count)
        log_error("what kept the tensors alive at exit:");
    for (uint32_t i = 0; i < holders->group_count && i < LINES_SHOWN; i++) {
        const struct holder_group *group = &holders->groups[i];
        log_error("%12s  %s", format_size(group->bytes).text, group->path);
        struct holder_sentence note = holder_note(holders, i);
        if (*note.text)
            log_error("%12s    %s", "", note.text);
    }
    struct holder_sentence caveat = holders_caveat(holders);
    if (*caveat.text)
        log_error("%s", caveat.text);
}

void oom_report_log(const struct oom_report *report, const struct catalog *catalog,
                    const struct process_end *end, const char *trace_path)
{
    if (report->cause == CAUSE_NONE)
        return;
    struct short_text ago = format_duration(minus_or_zero(end->t_ns, report->request.t_ns));
    if (!oom_ended_program(report, end, end->t_ns)) {
        log_info("a request failed %s before the end, and the program went on%s%s", ago.text,
                 trace_path ? "; see mempool peak --at failure " : "",
                 trace_path ? trace_path : "");
        return;
    }
    log_error("out of memory: %s", oom_describe_request(report).text);
    char *asker = name_of_stack(catalog, report->request.stack);
    log_error("requested %s before the end, at %s", ago.text, asker ? asker : "?");
    free(asker);

    log_categories(&report->categories);
    log_breakdown(report);
    log_lines(report, catalog, CAUSE_NONE, false, "lines that hold most");
    log_lines(report, catalog, CAUSE_NONE, true, "and within the libraries that they call");
    enum oom_cause blamed = oom_line_cause(report);
    if (blamed != CAUSE_NONE)
        log_lines(report, catalog, blamed, true, oom_lines_title(blamed));
    log_holders(catalog_holders(catalog));
    log_error("cause: %s", oom_describe_cause(report, report->cause).text);
    if (report->also != CAUSE_NONE)
        log_error("also: %s", oom_describe_cause(report, report->also).text);
    log_error("try: %s", oom_advice(report).text);
    if (trace_path)
        log_error("in full: mempool peak %s", trace_path);
}
