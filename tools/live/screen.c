/* The rows, and the list of processes; detail.c has the rest. */
#include "tools/live/screen.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/output/text.h"

enum {
    HISTORY_COLUMNS = 12,
    WIDE_COLUMNS = 100,  /* from here on, the list has the history */
    NARROW_COLUMNS = 80, /* below this, it has no groups */
    SECONDS_PER_MINUTE = 60,
};

const char *const sort_words[SORTS + 1] = {"pid",    "total",     "tensors", "blocks",
                                           "caches", "libraries", "context", "growth"};

void screen_add(struct screen *screen, enum row_style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    char *safe = text_safe(text);
    safe[text_bytes_within(safe, screen->columns)] = '\0';
    *ARRAY_PUSH(&screen->rows) = (struct screen_row){safe, style};
    free(text);
}

void screen_clear(struct screen *screen)
{
    FOR_EACH (row, &screen->rows)
        free(row->text);
    free(screen->rows.items);
    memset(&screen->rows, 0, sizeof screen->rows);
}

static double sort_value(const struct sample *sample, int sort)
{
    if (sort == SORT_GROWTH)
        return sample_per_second(sample, sample->rise_bytes);
    if (sort == SORT_TOTAL)
        return (double)max_u64(sample->totals.breakdown.total_bytes, sample->held_bytes);
    return sort == SORT_PID ? 0 : (double)sample_group_bytes(sample, sort - SORT_GROUP);
}

static int by_column(const void *a, const void *b, void *column)
{
    const struct sample *x = &((const struct monitored *)a)->sample;
    const struct sample *y = &((const struct monitored *)b)->sample;
    int sort = *(int *)column;
    int order = sort == SORT_GROWTH ? LARGER_FIRST(x->growth, y->growth) : 0;
    order = order ? order : LARGER_FIRST(sort_value(x, sort), sort_value(y, sort));
    return order ? order : monitored_by_pid(a, b);
}

void screen_sort(struct monitored *processes, size_t count, int sort)
{
    if (count)
        qsort_r(processes, count, sizeof *processes, by_column, &sort);
}

/* "1.50G", "404M": as top(1) has them, so that six columns fit. */
static struct short_text brief_size(double bytes)
{
    static const char units[] = "BKMGTPE";
    size_t unit = 0;
    for (; bytes >= 999.5 && units[unit + 1]; unit++)
        bytes /= KIB;
    int decimals = unit == 0 || bytes >= 99.95 ? 0 : bytes >= 9.995 ? 1 : 2;
    struct short_text out = {"0"};
    if (bytes > 0)
        snprintf(out.text, sizeof out.text, "%.*f%c", decimals, bytes, units[unit]);
    return out;
}

/* Scaled from the lowest to the highest, since a leak is small beside the weights. The
 * oldest part, which may be set-up, is left out for the same reason. */
static void print_history(FILE *out, const struct screen *screen, const struct live_totals *totals)
{
    static const char *const marks[2][8] = {{"_", ".", ".", "-", "-", "=", "=", "#"},
                                            {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}};
    size_t first = totals->intervals * FLOOR_COMPARED_PART / FLOOR_PARTS;
    size_t intervals = totals->intervals - first, count = min_u64(intervals, HISTORY_COLUMNS);
    uint64_t bytes[HISTORY_COLUMNS], low = UINT64_MAX, high = 0;
    for (size_t i = 0; i < count; i++) {
        bytes[i] = UINT64_MAX;
        for (size_t j = i * intervals / count; j < (i + 1) * intervals / count; j++)
            bytes[i] = min_u64(bytes[i], totals->history_bytes[first + j]);
        low = min_u64(low, bytes[i]);
        high = max_u64(high, bytes[i]);
    }
    fprintf(out, "  %*s", (int)(HISTORY_COLUMNS - count), "");
    for (size_t i = 0; i < count; i++) {
        double height = high > low ? (double)(bytes[i] - low) / (double)(high - low) : 0;
        fputs(marks[screen->has_blocks][(int)(7 * height + 0.5)], out);
    }
}

static struct short_text growth_text(const struct monitored *process)
{
    const struct sample *sample = &process->sample;
    struct short_text out;
    double per_minute = sample_per_second(sample, sample->rise_bytes) * SECONDS_PER_MINUTE;
    if (!monitored_is_running(process))
        snprintf(out.text, sizeof out.text, "%s", monitored_state_word(process));
    else if (sample->growth == LIVE_GROWS && per_minute > 0)
        snprintf(out.text, sizeof out.text, "+%.8s/min", brief_size(per_minute).text);
    else if (sample->growth == LIVE_ROSE)
        snprintf(out.text, sizeof out.text, "rose %.8s",
                 brief_size((double)sample->rise_bytes).text);
    else
        snprintf(out.text, sizeof out.text, "%s", live_growth_words[sample->growth]);
    return out;
}

static int group_columns(enum share_group group)
{
    return (int)strlen(share_group_words[group]) + 1;
}

void screen_add_heading(struct screen *screen)
{
    screen_add(screen, ROW_HEADING, "%7s %-4s %6s%s%s  %-10s  program", "pid", "GPU", "total",
               screen->columns >= NARROW_COLUMNS ? " tensors blocks caches libraries context" : "",
               screen->columns >= WIDE_COLUMNS ? "  history     " : "", "growth");
}

void screen_add_process(struct screen *screen, const struct monitored *process)
{
    const struct sample *sample = &process->sample;
    bool has_answered = process->state == MONITORED_ANSWERED;
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    fprintf(out, "%7s %02x%02x ", monitored_pid_text(process).text, process->address.gpu[0],
            process->address.gpu[1]);
    if (has_answered && !sample->is_traced)
        fprintf(out, "%5s+", brief_size((double)sample->held_bytes).text);
    else
        fprintf(out, "%6s", has_answered ? brief_size(sort_value(sample, SORT_TOTAL)).text : "-");
    for (int group = 0; screen->columns >= NARROW_COLUMNS && group < SHARE_GROUPS; group++)
        fprintf(out, "%*s", group_columns(group),
                sample->is_traced ? brief_size(sort_value(sample, SORT_GROUP + group)).text : "-");
    if (screen->columns >= WIDE_COLUMNS)
        print_history(out, screen, &sample->totals);
    fprintf(out, "  %-10s  %s", growth_text(process).text, process->name);
    if (sample->is_traced && sample->totals.rank >= 0)
        fprintf(out, ", rank %lld", (long long)sample->totals.rank);
    fclose(out);
    enum row_style style = sample->growth == LIVE_GROWS ? ROW_GROWS : ROW_PLAIN;
    screen_add(screen, has_answered ? style : ROW_NO_FIGURES, "%s", text);
    free(text);
}
