#include "tools/live/sample.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/control/pause.h"
#include "base/macros.h"
#include "tools/launch/running.h"
#include "tools/output/text.h"
#include "tools/runs/native_frames.h"
#include "trace/frame_paths.h"

enum { NAME_COLUMNS = 120 }; /* C++ names run to thousands */

const char *const live_growth_words[LIVE_GROWTHS] = {"level", "unknown", "rose", "grows"};
const char *const share_group_words[SHARE_GROUPS] = {"tensors", "blocks", "caches", "libraries",
                                                     "context"};

/* Indexing the symbols of a library such as PyTorch takes seconds, so only the user's own files are
 * read. A stack with none of those is named by its innermost module. */
static const struct line *name_line(struct reading *reading, const struct live_line *line,
                                    bool is_trusted)
{
    struct catalog *catalog = &reading->trace.catalog;
    if (*line->file) {
        struct python_frame frame = {catalog_add_function(catalog, line->file, line->function),
                                     line->number};
        return line_of(reading,
                       catalog_add_stack(catalog, catalog_add_python(catalog, &frame, 1), 0));
    }
    struct native_frame frames[LIVE_FRAMES];
    uint32_t depth = 0;
    for (const struct native_frame *frame = line->frames; frame < line->frames + line->depth;
         frame++)
        if (is_trusted && frame->module &&
            module_may_be_users(catalog_module(catalog, frame->module)->path))
            frames[depth++] = *frame;
    if (depth)
        return line_of(reading,
                       catalog_add_stack(catalog, 0, catalog_add_native(catalog, frames, depth)));
    const char *module = catalog_module(catalog, line->depth ? line->frames->module : 0)->path;
    return line_named(reading, *module ? basename(module) : NO_STACK_NAME);
}

static void add_line(sample_lines *lines, const struct line *line, const struct live_line *sent)
{
    char *name = text_fit(line->name, NAME_COLUMNS), *what = text_safe(sent->what);
    struct sample_line *sum = NULL;
    FOR_EACH (other, lines)
        if (strcmp(other->name, name) == 0 && strcmp(other->what, what) == 0)
            sum = other;
    if (!sum) {
        sum = ARRAY_PUSH(lines);
        sum->line = line;
        text_copy(sum->name, sizeof sum->name, name);
        text_copy(sum->what, sizeof sum->what, what);
    }
    amount_add(&sum->live, sent->live);
    floor_parts_add(&sum->floor, &sent->floor);
    sum->warm_up = max_u64(sum->warm_up, sent->warm_up);
    sum->built_up_bytes += sent->built_up_bytes;
    free(what);
    free(name);
}

static sample_lines name_lines(const struct live_figures *figures, bool is_trusted)
{
    struct reading reading = {.process = &(struct process){.path = ""},
                              .stack_lines = ADDR_MAP_OF(void *)};
    struct catalog *catalog = &reading.trace.catalog;
    must(catalog_set_process(catalog, &(struct process_info){0}) ? catalog : NULL);
    for (uint32_t i = 0; i < figures->module_count; i++)
        catalog_add_module(catalog, figures->modules[i].path, figures->modules[i].build_id);
    sample_lines lines = {0};
    for (uint32_t i = 0; i < figures->line_count; i++)
        add_line(&lines, name_line(&reading, &figures->lines[i], is_trusted), &figures->lines[i]);
    addr_map_clear(&reading.stack_lines);
    catalog_clear(catalog);
    return lines;
}

/* In its first minute, a job's many lines and modules each take their memory, one after another. */
static bool is_starting(const struct sample *sample)
{
    return sample->totals.compared_ns < 30 * NS_PER_S;
}

static bool keeps_rising(const struct floor_parts *floor)
{
    return floor_rises_steadily(floor) && !floor_slows(floor);
}

static bool line_grows(const struct sample *sample, const struct sample_line *line)
{
    bool warms_up = line->warm_up == WARM_UP_LOADING ||
                    (line->warm_up == WARM_UP_MODULES && is_starting(sample));
    return line->built_up_bytes || (keeps_rising(&line->floor) && !warms_up);
}

static int by_bytes(const void *a, const void *b)
{
    const struct sample_line *x = a, *y = b;
    int order = LARGER_FIRST(x->live.bytes, y->live.bytes);
    return order ? order : strcmp(x->name, y->name);
}

static int by_growth(const void *a, const void *b)
{
    const struct sample_line *x = a, *y = b;
    int order = LARGER_FIRST(x->grows, y->grows);
    order = order ? order : LARGER_FIRST(floor_rise_bytes(&x->floor), floor_rise_bytes(&y->floor));
    return order ? order : by_bytes(a, b);
}

static const char *blind_spot_of(const struct sample *sample)
{
    if (!sample->is_traced)
        return "it runs with MEMPOOL_TRACE=off; MEMPOOL_TRACE=/dev/null keeps the figures and "
               "writes no file";
    if (sample->totals.unseen_arrays & UNSEEN_SOME)
        return "some of its arrays aren't seen";
    if (!sample->totals.compared_ns)
        return "it has only just started";
    return sample->totals.unseen_arrays & UNSEEN_ALL
               ? "only the blocks of a framework's cache are seen, not the arrays in them"
               : NULL;
}

/* A line can leak while another shrinks, and many lines can leak too slowly to show one by one.
 * What looks like a warm-up is LIVE_ROSE, never LIVE_LEVEL. */
static void judge_growth(struct sample *sample)
{
    bool grows = false, warms_up = is_starting(sample);
    struct floor_parts growing = {{0}};
    FOR_EACH (line, &sample->rising) {
        grows |= line->grows;
        if (line->grows || floor_rises_steadily(&line->floor)) {
            warms_up |= line->warm_up == WARM_UP_LOADING;
            floor_parts_add(&growing, &line->floor);
        }
    }
    sample->rise_bytes = floor_rise_bytes(&growing);
    for (int i = 0; i < LIVE_FLOORS; i++) {
        const struct floor_parts *floor = &sample->totals.floors[i];
        grows |= keeps_rising(floor) && !warms_up;
        if (floor_rise_bytes(floor) > sample->rise_bytes)
            sample->rise_bytes = floor_rise_bytes(floor);
    }
    if (!grows && sample->rise_bytes <= 0)
        sample->blind_spot = blind_spot_of(sample);
    sample->growth = grows                    ? LIVE_GROWS
                     : sample->rise_bytes > 0 ? LIVE_ROSE
                     : sample->blind_spot     ? LIVE_UNKNOWN
                                              : LIVE_LEVEL;
}

static void take_figures(struct sample *sample, const struct live_figures *figures, bool is_trusted)
{
    sample->totals = figures->totals;
    const struct breakdown *breakdown = &sample->totals.breakdown;
    sample->held_bytes = minus_or_zero(breakdown->total_bytes, breakdown_driver_bytes(breakdown));
    sample_lines lines = name_lines(figures, is_trusted);
    FOR_EACH (line, &lines) {
        line->grows = line_grows(sample, line);
        if (!*line->what && line->live.bytes)
            *ARRAY_PUSH(&sample->largest) = *line;
        if (line->grows || floor_rise_bytes(&line->floor) > 0)
            *ARRAY_PUSH(&sample->rising) = *line;
    }
    free(lines.items);
    ARRAY_SORT(&sample->largest, by_bytes);
    ARRAY_SORT(&sample->rising, by_growth);
}

bool sample_read(struct sample *sample, const struct control_figures *reply,
                 const struct control_fds *fds, bool is_trusted)
{
    static struct live_figures figures;
    if (reply->state >= PAUSE_STATES)
        return false;
    sample->reply = *reply;
    sample->is_traced = fds->count > 0;
    sample->held_bytes = reply->held_bytes;
    sample->totals.rank = NO_RANK;
    if (sample->is_traced) {
        if (!running_read_figures(fds, &figures))
            return false;
        take_figures(sample, &figures, is_trusted);
    }
    judge_growth(sample);
    return true;
}

void sample_clear(struct sample *sample)
{
    free(sample->largest.items);
    free(sample->rising.items);
    *sample = (struct sample){0};
}

static enum share_group group_of(enum share share)
{
    switch ((int)share) {
    case SHARE_TENSORS:
        return GROUP_TENSORS;
    case SHARE_FRAMEWORK_CACHE:
    case SHARE_GRAPH_POOLS:
    case SHARE_DRIVER_POOLS:
    case SHARE_POOL:
        return GROUP_CACHES;
    case SHARE_OWNER + OWNER_DNN:
    case SHARE_OWNER + OWNER_BLAS:
    case SHARE_OWNER + OWNER_NCCL:
    case SHARE_OWNER + OWNER_FFT:
    case SHARE_OWNER + OWNER_ONEDNN:
        return GROUP_LIBRARIES;
    default:
        return share < SHARE_CONTEXT ? GROUP_BLOCKS : GROUP_CONTEXT;
    }
}

uint64_t sample_group_bytes(const struct sample *sample, enum share_group group)
{
    const struct breakdown *breakdown = &sample->totals.breakdown;
    uint64_t bytes = group == GROUP_CONTEXT ? breakdown->remainder_bytes : 0;
    for (enum share share = 0; share < SHARES; share++)
        bytes += group_of(share) == group ? breakdown->bytes[share] : 0;
    return bytes;
}

double sample_per_second(const struct sample *sample, int64_t rise_bytes)
{
    uint64_t ns = sample->totals.compared_ns;
    return ns ? (double)rise_bytes * (double)NS_PER_S / (double)ns : 0;
}
