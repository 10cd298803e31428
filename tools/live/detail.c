/* The part of screen.h that shows all about one process. */
#include <stdlib.h>
#include <string.h>

#include "tools/live/screen.h"
#include "tools/output/text.h"

enum {
    SIZE_COLUMNS = 12,
    TITLE_COLUMNS = 30,
    MOST_RISING = 5, /* so that the largest lines stay in sight */
};

struct titled_bytes {
    const char *title;
    uint64_t bytes;
};

typedef ARRAY_OF(struct titled_bytes) titled_list;

/* Takes over `text`, and wraps it at spaces. */
static void add_paragraph(struct screen *screen, enum row_style style, char *text)
{
    char *safe = text_safe(text);
    for (const char *at = safe; *at; at += strspn(at, " ")) {
        size_t bytes = text_line_bytes(at, screen->columns);
        screen_add(screen, style, "%.*s", (int)bytes, at);
        at += bytes;
    }
    free(safe);
    free(text);
}

static const char *why_no_figures(const struct monitored *process)
{
    switch (process->state) {
    case MONITORED_ASKED:
        return "it has yet to answer";
    case MONITORED_STOPPED:
        return "it is stopped, by a signal or a debugger, and keeps its memory";
    case MONITORED_SILENT:
        return "it doesn't answer; it may be stuck, frozen or short of CPU time";
    case MONITORED_EXITED:
        return "it has exited";
    case MONITORED_OTHER_VERSION:
        return "its shim is of another version of mempool";
    default:
        return strerror(process->error);
    }
}

static void add_titled(titled_list *list, const char *title, uint64_t bytes)
{
    if (bytes)
        *ARRAY_PUSH(list) = (struct titled_bytes){title, bytes};
}

static char *cell_of(const titled_list *list, size_t row)
{
    return row < list->count
               ? must_format("%*s  %s", SIZE_COLUMNS, format_size(list->items[row].bytes).text,
                             list->items[row].title)
               : must_strdup("");
}

/* The shares, and beside them the categories of what is in use. */
static void add_shares(struct screen *screen, const struct live_totals *totals)
{
    titled_list shares = {0}, categories = {0};
    for (enum share share = 0; share < SHARES; share++)
        add_titled(&shares, breakdown_title(&totals->breakdown, share),
                   totals->breakdown.bytes[share]);
    add_titled(&shares, "remainder", totals->breakdown.remainder_bytes);
    add_titled(&shares, "pinned, on the host", totals->pinned_bytes);
    add_titled(&shares, "managed", totals->managed_bytes);
    for (enum category each = 0; split_has_model(&totals->categories) && each < CATEGORIES; each++)
        add_titled(&categories, category_titles[each], totals->categories.of[each].bytes);

    screen_add(screen, ROW_HEADING, "%*s  %-*s%*s", SIZE_COLUMNS, "bytes",
               categories.count ? TITLE_COLUMNS : 0, "share",
               categories.count ? SIZE_COLUMNS + (int)strlen("  category") : 0,
               categories.count ? "in use  category" : "");
    for (size_t row = 0; row < max_u64(shares.count, categories.count); row++) {
        char *left = cell_of(&shares, row), *right = cell_of(&categories, row);
        screen_add(screen, ROW_PLAIN, "%-*s%s", *right ? SIZE_COLUMNS + 2 + TITLE_COLUMNS : 0, left,
                   right);
        free(right);
        free(left);
    }
    free(categories.items);
    free(shares.items);
}

static void add_line(struct screen *screen, enum row_style style, const char *amount,
                     const char *note, const struct sample_line *line)
{
    char *start = must_format("%*s  %10s  %s%s", SIZE_COLUMNS, amount, note, line->what,
                              *line->what ? ": " : "");
    char *name = text_shorten(line->name, minus_or_zero(screen->columns, text_width(start)));
    screen_add(screen, style, "%s%s", start, name);
    free(name);
    free(start);
}

static char *describe_growth(const struct sample *sample)
{
    struct short_text rise = format_size(sample->rise_bytes);
    struct short_text time = format_duration(sample->totals.compared_ns);
    if (sample->growth == LIVE_UNKNOWN)
        return must_format("Can't tell what is growing: %s.", sample->blind_spot);
    if (sample->growth == LIVE_LEVEL)
        return must_format("Level for the last %s; `mempool leaks PID` judges the whole run.",
                           time.text);
    if (sample->growth == LIVE_ROSE)
        return must_format("Rose by %s in the last %s, though not steadily.", rise.text, time.text);
    return sample->rise_bytes > 0
               ? must_format("Growing: by %s in the last %s.", rise.text, time.text)
               : must_strdup("Growing from step to step, though not just now.");
}

static void add_growth(struct screen *screen, const struct sample *sample)
{
    add_paragraph(screen, sample->growth == LIVE_GROWS ? ROW_GROWS : ROW_PLAIN,
                  describe_growth(sample));
    size_t count = min_u64(min_u64(sample->rising.count, screen->most_lines), MOST_RISING);
    if (count)
        screen_add(screen, ROW_HEADING, "%*s  %10s  rising line", SIZE_COLUMNS, "rise", "has");
    for (size_t i = 0; i < count; i++) {
        const struct sample_line *line = &sample->rising.items[i];
        add_line(screen, line->grows ? ROW_GROWS : ROW_PLAIN,
                 format_size_change(floor_rise_bytes(&line->floor)).text,
                 format_size(line->live.bytes).text, line);
    }
}

static void add_largest(struct screen *screen, const struct sample *sample)
{
    if (sample->largest.count)
        screen_add(screen, ROW_HEADING, "%*s  %10s  largest line", SIZE_COLUMNS, "in use", "count");
    for (size_t i = 0; i < min_u64(sample->largest.count, screen->most_lines); i++) {
        const struct sample_line *line = &sample->largest.items[i];
        add_line(screen, ROW_PLAIN, format_size(line->live.bytes).text,
                 format_count(line->live.count).text, line);
    }
}

static void add_totals(struct screen *screen, const struct sample *sample)
{
    const struct live_totals *totals = &sample->totals;
    add_paragraph(
        screen, ROW_PLAIN,
        must_format("Its device %d, %s: has %s of %s; %s in use, at most %s.", sample->reply.device,
                    totals->gpu_name, format_size(totals->breakdown.total_bytes).text,
                    format_size(totals->capacity_bytes).text,
                    format_size(totals->in_use_bytes).text, format_size(totals->peak_bytes).text));
    if (totals->failures)
        add_paragraph(screen, ROW_GROWS,
                      must_format("It ran out of memory %s time%s; `mempool peak PID` says why.",
                                  format_count(totals->failures).text, plural(totals->failures)));
    if (*totals->notice)
        add_paragraph(screen, ROW_PLAIN, must_format("Note: %s", totals->notice));
}

void screen_add_detail(struct screen *screen, const struct monitored *process)
{
    const struct sample *sample = &process->sample;
    screen_add(screen, ROW_HEADING, "Process %s: %s", monitored_pid_text(process).text,
               sample->is_traced ? sample->totals.command : process->name);
    if (process->state == MONITORED_ANSWERED && !monitored_is_running(process))
        add_paragraph(
            screen, ROW_PLAIN,
            must_format("It is %s, with %s on the host. These are its figures as it runs.",
                        monitored_state_word(process),
                        format_size(sample->reply.moved_bytes).text));
    if (process->state != MONITORED_ANSWERED) {
        add_paragraph(screen, ROW_PLAIN, must_format("No figures: %s.", why_no_figures(process)));
    } else if (!sample->is_traced) {
        add_paragraph(screen, ROW_PLAIN,
                      must_format("Holds %s besides its context; %s of that is mempool's cache.",
                                  format_size(sample->held_bytes).text,
                                  format_size(sample->reply.cached_bytes).text));
        add_growth(screen, sample);
    } else {
        add_totals(screen, sample);
        add_growth(screen, sample);
        add_shares(screen, &sample->totals);
        add_largest(screen, sample);
    }
}
