#include "trace/live/lines.h"

#include <string.h>

#include "base/array.h"
#include "trace/format/format.h"
#include "trace/frame_paths.h"
#include "trace/text.h"

enum { FIRST_CAPACITY = 64, SPLIT_DIVISOR = 3 /* as in `mempool peak` */ };

/* A line's key: its kind of memory, then its function's id and its number, or 0 and a stack. */
enum { KIND_SHIFT = 56, FUNCTION_SHIFT = 32, FUNCTION_MASK = CATALOG_MAX_ID };

struct live_site_lines {
    uint64_t user, library; /* keys; `library` is 0 if there is none */
    enum warm_up warm_up;
};

struct line_sum {
    uint64_t key;
    const struct site *site; /* any of them */
    struct amount live;
    struct floor_parts floor;
    uint64_t built_up_bytes;
    enum warm_up warm_up;
};

struct picker {
    struct live_watch *watch;
    const struct trends *trends;
    const struct ledger *ledger;
    const struct catalog *catalog;
    int device;
    struct live_figures *figures;
    uint32_t module_ids[LIVE_MODULES]; /* in the catalog */
};

/* 0 for device memory in use. */
static uint64_t kind_of(const struct ledger *ledger, const struct site *site)
{
    return site->level == LEVEL_DRIVER ? MEMORY_KINDS + site->via
                                       : ledger->accounts[site->account]->memory;
}

static bool is_shown(const struct picker *picker, const struct site *site)
{
    const struct account *account = picker->ledger->accounts[site->account];
    return (account->device == picker->device || account->memory == MEMORY_PINNED ||
            account->memory == MEMORY_MANAGED) &&
           (site->level == LEVEL_DRIVER || site_counts_in(site, account_main_level(account)));
}

static uint64_t key_of(const struct ledger *ledger, const struct catalog *catalog,
                       const struct site *site, struct source_line line)
{
    uint64_t key = kind_of(ledger, site) << KIND_SHIFT;
    if (!line.file)
        return key | site->stack;
    uint64_t function = stack_python(catalog, site->stack)->frames[line.depth].function;
    return key | function << FUNCTION_SHIFT | line.line;
}

static enum warm_up warm_up_of(const struct catalog *catalog, const struct site *site)
{
    if (site->level == LEVEL_DRIVER)
        return site->via == VIA_MODULE ? WARM_UP_MODULES : WARM_UP_NONE;
    return site_phase(catalog, site) == PHASE_BUILDING ? WARM_UP_LOADING : WARM_UP_NONE;
}

bool live_look_up_lines(struct live_watch *watch, const struct ledger *ledger,
                        const struct catalog *catalog)
{
    if (!GROW_TO_HOLD(watch->sites, watch->site_capacity, ledger->site_count, FIRST_CAPACITY))
        return false;
    for (; watch->site_count < ledger->site_count; watch->site_count++) {
        const struct site *site = &ledger->sites[watch->site_count];
        if (site->level == LEVEL_HELD)
            continue;
        struct source_line library = catalog_library_line(catalog, site->stack);
        watch->sites[watch->site_count] = (struct live_site_lines){
            key_of(ledger, catalog, site, catalog_user_line(catalog, site->stack)),
            library.file ? key_of(ledger, catalog, site, library) : 0, warm_up_of(catalog, site)};
    }
    return true;
}

/* A line that has much of the memory in `unsplit` is shown by the lines that it calls. */
static bool add_up(const struct picker *picker, const struct addr_map *unsplit,
                   struct addr_map *sums)
{
    const struct floors *floors = &picker->watch->floors;
    FOR_EACH_SITE (site, picker->ledger) {
        uint32_t index = site - picker->ledger->sites;
        if (!is_shown(picker, site) || (!unsplit && !site->live.bytes))
            continue;
        struct floor_parts floor = {{0}};
        if (unsplit)
            floor = floors_in_parts(floors, floors_of_site(floors, index));
        if (!site->live.bytes && memcmp(&floor, &(struct floor_parts){{0}}, sizeof floor) == 0)
            continue;
        const struct live_site_lines *lines = &picker->watch->sites[index];
        const struct line_sum *whole = unsplit ? addr_map_get(unsplit, lines->user) : NULL;
        bool is_split = whole && lines->library &&
                        whole->live.bytes > picker->figures->totals.in_use_bytes / SPLIT_DIVISOR;
        struct line_sum *sum = addr_map_put(sums, is_split ? lines->library : lines->user);
        if (!sum)
            return false;
        sum->key = addr_map_key(sum);
        sum->site = site;
        amount_add(&sum->live, site->live);
        floor_parts_add(&sum->floor, &floor);
        if (floor_rise_bytes(&floor) > 0)
            sum->warm_up = max_u64(sum->warm_up, lines->warm_up);
        sum->built_up_bytes += trend_grown_bytes(picker->trends, picker->ledger, index);
    }
    return true;
}

static void copy_path(char *out, size_t size, const char *path)
{
    text_copy(out, size, path + minus_or_zero(strlen(path) + 1, size));
}

static uint32_t send_module(struct picker *picker, uint32_t id)
{
    uint32_t index = 0, *count = &picker->figures->module_count;
    while (index < *count && picker->module_ids[index] != id)
        index++;
    if (index == LIVE_MODULES)
        return 0;
    if (index == *count) {
        const struct module_info *info = catalog_module(picker->catalog, id);
        struct live_module *module = &picker->figures->modules[(*count)++];
        picker->module_ids[index] = id;
        copy_path(module->path, sizeof module->path, info->path);
        text_copy(module->build_id, sizeof module->build_id, info->build_id);
    }
    return index + 1;
}

static void send_frames(struct picker *picker, uint32_t stack, struct live_line *line)
{
    const struct catalog *catalog = picker->catalog;
    const struct native_part *part = catalog_native(catalog, catalog_stack(catalog, stack)->native);
    for (uint32_t i = 0; i < part->depth && line->depth < LIVE_FRAMES; i++) {
        const struct native_frame *frame = &part->frames[i];
        if (!frame->module || is_cuda_module(catalog_module(catalog, frame->module)->path))
            continue;
        line->frames[line->depth].offset = frame->offset;
        line->frames[line->depth++].module = send_module(picker, frame->module);
    }
}

static void send_line(struct picker *picker, const struct line_sum *sum)
{
    struct live_line *line = &picker->figures->lines[picker->figures->line_count++];
    line->live = sum->live;
    line->floor = sum->floor;
    line->warm_up = sum->warm_up;
    line->built_up_bytes = sum->built_up_bytes;
    uint64_t kind = sum->key >> KIND_SHIFT;
    if (kind)
        text_copy(line->what, sizeof line->what,
                  kind < MEMORY_KINDS ? memory_words[kind] : driver_memory_title(sum->site->via));
    uint32_t id = sum->key >> FUNCTION_SHIFT & FUNCTION_MASK;
    if (!id) {
        send_frames(picker, sum->site->stack, line);
        return;
    }
    const struct function_info *function = catalog_function(picker->catalog, id);
    copy_path(line->file, sizeof line->file,
              short_path(relative_path(picker->catalog, function->file)));
    text_copy(line->function, sizeof line->function, function->name);
    line->number = (uint32_t)sum->key;
}

static uint64_t in_use_bytes(const struct line_sum *sum)
{
    return sum->key >> KIND_SHIFT ? 0 : sum->live.bytes;
}

/* One that keeps growing comes before any that merely rose. */
static uint64_t growth_rank(const struct line_sum *sum)
{
    int64_t rise_bytes = floor_rise_bytes(&sum->floor);
    uint64_t grows = sum->built_up_bytes || floor_rises_steadily(&sum->floor);
    return grows << 63 | (rise_bytes > 0 ? rise_bytes : 0);
}

/* Takes what it sends out of `sums`. */
static void send_highest(struct picker *picker, struct addr_map *sums, size_t count,
                         uint64_t (*rank)(const struct line_sum *))
{
    while (count--) {
        struct line_sum *best = NULL, *sum;
        uint64_t best_rank = 0;
        for (size_t cursor = 0; (sum = addr_map_next(sums, &cursor));) {
            if (rank(sum) > best_rank) {
                best = sum;
                best_rank = rank(sum);
            }
        }
        if (!best)
            return;
        send_line(picker, best);
        addr_map_remove(sums, best);
    }
}

bool live_pick_lines(struct live_watch *watch, const struct trends *trends,
                     const struct ledger *ledger, const struct catalog *catalog, int device,
                     struct live_figures *figures)
{
    if (!live_look_up_lines(watch, ledger, catalog))
        return false;
    struct picker picker = {watch, trends, ledger, catalog, device, figures, {0}};
    struct addr_map unsplit = ADDR_MAP_OF(struct line_sum), sums = unsplit;
    bool added = add_up(&picker, NULL, &unsplit) && add_up(&picker, &unsplit, &sums);
    send_highest(&picker, &sums, LIVE_LARGEST, in_use_bytes);
    send_highest(&picker, &sums, LIVE_GROWING, growth_rank);
    addr_map_clear(&unsplit);
    addr_map_clear(&sums);
    return added;
}
