#include "tools/live/prometheus.h"

#include <stdlib.h>
#include <string.h>

#include "base/control/uuid.h"
#include "base/macros.h"
#include "tools/output/text.h"

/* Where one metric's series of one process go. */
struct series_writer {
    FILE *file;
    const char *name;
    const struct monitored *process;
    const struct sample *sample;
    uint64_t most_lines;
};

/* Safe text has no line break, which is the third thing that the format escapes. */
static void put_label(FILE *file, const char *name, const char *value)
{
    char *safe = text_safe(value);
    fprintf(file, ",%s=\"", name);
    for (const char *at = safe; *at; at++) {
        if (*at == '"' || *at == '\\')
            putc('\\', file);
        putc(*at, file);
    }
    putc('"', file);
    free(safe);
}

/* Further labels follow `value`, as names and values up to a NULL. */
__attribute__((sentinel)) static void put(const struct series_writer *out, double value, ...)
{
    fprintf(out->file, "mempool_%s{pid=\"%s\"", out->name, monitored_pid_text(out->process).text);
    put_label(out->file, "gpu", format_uuid("GPU", out->process->address.gpu).text);
    va_list labels;
    va_start(labels, value);
    for (const char *name; (name = va_arg(labels, const char *));)
        put_label(out->file, name, va_arg(labels, const char *));
    va_end(labels);
    fprintf(out->file, "} %.0f\n", value);
}

static void put_up(const struct series_writer *out)
{
    put(out, out->process->state == MONITORED_ANSWERED, NULL);
}

static void put_info(const struct series_writer *out)
{
    const struct sample *sample = out->sample;
    char *uid = must_format("%u", out->process->address.uid);
    char *rank = sample->is_traced && sample->totals.rank >= 0
                     ? must_format("%lld", (long long)sample->totals.rank)
                     : must_strdup("");
    put(out, 1, "program", out->process->name, "rank", rank, "uid", uid, "state",
        monitored_state_word(out->process), NULL);
    free(rank);
    free(uid);
}

static void put_held(const struct series_writer *out)
{
    put(out, (double)out->sample->held_bytes, NULL);
}

static void put_moved(const struct series_writer *out)
{
    put(out, (double)out->sample->reply.moved_bytes, NULL);
}

static void put_growth(const struct series_writer *out)
{
    for (enum live_growth growth = 0; growth < LIVE_GROWTHS; growth++)
        put(out, out->sample->growth == growth, "verdict", live_growth_words[growth], NULL);
}

static void put_shares(const struct series_writer *out)
{
    const struct breakdown *breakdown = &out->sample->totals.breakdown;
    for (enum share share = 0; share < SHARES; share++)
        put(out, (double)breakdown->bytes[share], "share", share_key(share), NULL);
    put(out, (double)breakdown->remainder_bytes, "share", "remainder", NULL);
}

static void put_categories(const struct series_writer *out)
{
    const struct category_split *split = &out->sample->totals.categories;
    for (enum category each = 0; split_has_model(split) && each < CATEGORIES; each++)
        put(out, (double)split->of[each].bytes, "category", category_keys[each], NULL);
}

static void put_floors(const struct series_writer *out)
{
    static const char *const words[LIVE_FLOORS] = {"in_use", "process", "pinned_and_managed"};
    const struct live_totals *totals = &out->sample->totals;
    for (int i = 0; totals->compared_ns && i < LIVE_FLOORS; i++)
        put(out, (double)totals->floors[i].bytes[FLOOR_PARTS - 1], "of", words[i], NULL);
}

static void put_largest(const struct series_writer *out)
{
    const sample_lines *lines = &out->sample->largest;
    for (size_t i = 0; i < min_u64(lines->count, out->most_lines); i++)
        put(out, (double)lines->items[i].live.bytes, "line", lines->items[i].name, NULL);
}

static void put_growing(const struct series_writer *out)
{
    const sample_lines *lines = &out->sample->rising;
    for (size_t i = 0; i < min_u64(lines->count, out->most_lines); i++) {
        const struct sample_line *line = &lines->items[i];
        if (line->grows)
            put(out, sample_per_second(out->sample, floor_rise_bytes(&line->floor)), "line",
                line->name, "memory", sample_line_memory(line), NULL);
    }
}

enum known_of { OF_ALL, OF_ANSWERED, OF_TRACED };

#define TOTAL(field) OF_TRACED, .offset = offsetof(struct live_totals, field)

/* A name that ends in _total is a counter's. */
static const struct metric {
    const char *name, *help;
    enum known_of known_of;
    void (*put)(const struct series_writer *out); /* or NULL for the uint64_t at `offset` */
    size_t offset;
} metrics[] = {
    {"up", "Whether the process answered.", OF_ALL, .put = put_up},
    {"process_info", "The process's program, rank, user and state.", OF_ALL, .put = put_info},
    {"held_bytes", "GPU memory that it has, but for the driver's own.", OF_ANSWERED,
     .put = put_held},
    {"moved_bytes", "What a pause or a sleep has moved to the host.", OF_ANSWERED,
     .put = put_moved},
    {"process_bytes", "All its GPU memory, the context included.", TOTAL(breakdown.total_bytes)},
    {"capacity_bytes", "The GPU's size, or MEMPOOL_LIMIT.", TOTAL(capacity_bytes)},
    {"in_use_bytes", "Its tensors and live blocks.", TOTAL(in_use_bytes)},
    {"peak_bytes", "The most that it has had in use.", TOTAL(peak_bytes)},
    {"pinned_bytes", "Its pinned host memory in use.", TOTAL(pinned_bytes)},
    {"managed_bytes", "Its managed memory in use.", TOTAL(managed_bytes)},
    {"share_bytes", "Its GPU memory, by what has it.", OF_TRACED, .put = put_shares},
    {"category_bytes", "A model's memory in use, by purpose.", OF_TRACED, .put = put_categories},
    {"line_bytes", "Its memory in use, for the largest lines.", OF_TRACED, .put = put_largest},
    {"floor_bytes", "The least that it had in the last minute or so.", OF_TRACED,
     .put = put_floors},
    {"growth", "1 for the verdict on its last few minutes.", OF_ANSWERED, .put = put_growth},
    {"line_growth_bytes_per_second", "The rate of the lines that keep growing.", OF_TRACED,
     .put = put_growing},
    {"steps_total", "Steps that it has marked.", TOTAL(steps)},
    {"failures_total", "Requests that ran out of memory.", TOTAL(failures)},
    {"retries_total", "Refusals that make a framework empty its cache and retry.", TOTAL(retries)},
};

static void put_metric(FILE *file, const struct metric *metric, const struct survey *survey,
                       uint64_t most_lines)
{
    fprintf(file, "# HELP mempool_%s %s\n# TYPE mempool_%s %s\n", metric->name, metric->help,
            metric->name, strstr(metric->name, "_total") ? "counter" : "gauge");
    FOR_EACH (process, &survey->all) {
        const struct sample *sample = &process->sample;
        struct series_writer out = {file, metric->name, process, sample, most_lines};
        enum known_of known = sample->is_traced                      ? OF_TRACED
                              : process->state == MONITORED_ANSWERED ? OF_ANSWERED
                                                                     : OF_ALL;
        if (known < metric->known_of)
            continue;
        if (metric->put)
            metric->put(&out);
        else
            put(&out, (double)*(const uint64_t *)((const char *)&sample->totals + metric->offset),
                NULL);
    }
}

void prometheus_write(FILE *file, const struct survey *survey, uint64_t most_lines)
{
    fprintf(file,
            "# HELP mempool_processes Processes under the shim, once for each of their GPUs.\n"
            "# TYPE mempool_processes gauge\nmempool_processes %zu\n",
            survey->all.count);
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        put_metric(file, &metrics[i], survey, most_lines);
}
