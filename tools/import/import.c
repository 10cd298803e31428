#include "tools/import/import.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/import/events.h"
#include "tools/import/pickle_bytes.h"
#include "trace/format/format.h"

enum { BATCH_BYTES = 256 * KIB };

struct translation {
    FILE *file;
    struct catalog catalog;
    struct catalog_cursor cursor;
    struct text_buffer definitions, events;
    struct snapshot snapshot;
    ARRAY_OF(struct device_events *) devices;
    uint64_t start_us, t_ns; /* the start is 0 if the history has no times */
    int write_error;         /* the first errno */
};

static void write_text(struct translation *translation, struct text_buffer *text)
{
    must(text->failed ? NULL : text);
    if (text->size && !translation->write_error &&
        (fwrite(text->data, text->size, 1, translation->file) != 1 || fflush(translation->file)))
        translation->write_error = errno;
    text->size = 0;
}

static void write_batch(struct translation *translation)
{
    format_catalog(&translation->definitions, &translation->catalog, &translation->cursor);
    write_text(translation, &translation->definitions);
    write_text(translation, &translation->events);
}

static void add_event(void *context, struct event *event)
{
    struct translation *translation = context;
    event->t_ns = translation->t_ns;
    format_event(&translation->events, event);
    if (translation->events.size > BATCH_BYTES)
        write_batch(translation);
}

static void add_notice(struct translation *translation, const char *name, const char *text)
{
    must(catalog_add_named(&translation->catalog, TABLE_NOTICE, name, text) ? translation : NULL);
}

/* From a name such as rank3_memory_snapshot.pickle. */
static int rank_in(const char *name)
{
    const char *word = strcasestr(basename(name), "rank");
    const char *digits = word ? word + strlen("rank") : "";
    digits += *digits == '_' || *digits == '-';
    uint64_t rank = isdigit((unsigned char)*digits) ? strtoull(digits, NULL, 10) : UINT64_MAX;
    return rank <= INT32_MAX ? (int)rank : NO_RANK;
}

static const struct history_entry *next_entry(const struct translation *translation,
                                              struct device_events **device)
{
    const struct history_entry *first = NULL;
    FOR_EACH (each, &translation->devices) {
        const struct history_entry *entry = device_events_peek(*each);
        if (entry && (!first || entry->unix_us < first->unix_us)) {
            first = entry;
            *device = *each;
        }
    }
    return first;
}

static void write_start(struct translation *translation, const char *path, const char *name)
{
    uint64_t start_us = UINT64_MAX;
    for (int i = 0; i < ALLOCATORS; i++)
        if (translation->snapshot.devices[i].history.count)
            start_us = min_u64(start_us, translation->snapshot.devices[i].history.items->unix_us);
    translation->start_us = start_us == UINT64_MAX ? 0 : start_us;
    struct stat status = {0};
    stat(path, &status);
    struct process_info process = {
        .rank = rank_in(name),
        .local_rank = NO_RANK,
        .unix_ns = translation->start_us ? translation->start_us * NS_PER_US
                                         : (uint64_t)status.st_mtime * NS_PER_S,
    };
    must(catalog_set_process(&translation->catalog, &process) ? translation : NULL);
    format_start(&translation->definitions, translation->catalog.process);
}

/* Returns how many allocations it had. */
static uint64_t write_history(struct translation *translation)
{
    uint64_t allocs = 0;
    translation->t_ns = 1; /* see precedes_history */
    struct device_events *device = NULL;
    for (const struct history_entry *entry;
         !translation->write_error && (entry = next_entry(translation, &device));) {
        uint64_t t_ns = translation->start_us
                            ? minus_or_zero(entry->unix_us, translation->start_us) * NS_PER_US
                            : translation->t_ns + NS_PER_US;
        translation->t_ns = max_u64(translation->t_ns, t_ns);
        allocs += entry->action == ACTION_ALLOC;
        device_events_step(device);
    }
    return allocs;
}

static void write_events(struct translation *translation)
{
    add_notice(translation, NOTICE_SNAPSHOT,
               "a snapshot has only PyTorch's allocator, and not the CUDA context, NCCL or other "
               "libraries; `mempool run` sees them all");
    uint64_t earlier_bytes = 0;
    FOR_EACH (device, &translation->devices)
        earlier_bytes += device_events_begin(*device, add_event, translation);
    uint64_t allocs = write_history(translation);
    if (allocs == 0)
        add_notice(translation, "snapshot_no_history",
                   "the snapshot has no history, so its \"peak\" is only the moment it was taken; "
                   "call torch.cuda.memory._record_memory_history() as the program starts");
    else if (earlier_bytes)
        add_notice(
            translation, "snapshot_late_start",
            "the snapshot's history begins with tensors already live (it was turned on late, "
            "or cut by max_entries), so an earlier peak is missing, as are some stacks");
    if (allocs && !translation->start_us)
        add_notice(translation, "snapshot_no_times",
                   "the snapshot has no times, as before PyTorch 2.2, so each entry is given 1 us");
    bool adds_up = true;
    FOR_EACH (device, &translation->devices)
        adds_up &= device_events_end(*device);
    if (!adds_up)
        add_notice(translation, "snapshot_incomplete",
                   "the snapshot's history doesn't lead to its final state (skip_actions, or "
                   "recording was turned off), so only the figures at its end are right");
    write_batch(translation);
}

static bool pages_are_within_limits(const struct snapshot *snapshot)
{
    struct page_counts all = {0};
    for (int i = 0; i < ALLOCATORS; i++) {
        page_cuts cuts;
        struct page_counts counts = page_cuts_find(&cuts, &snapshot->devices[i]);
        free(cuts.items);
        if ((all.pages += counts.pages) > MAX_PAGES ||
            (all.spanned_bytes += counts.spanned_bytes) > MAX_SPANNED_TIB * KIB * GIB)
            return false;
    }
    return true;
}

static void find_devices(struct translation *translation)
{
    for (int i = 0; i < ALLOCATORS; i++) {
        const struct device_snapshot *device = &translation->snapshot.devices[i];
        if (device->history.count || device->segments.count)
            *ARRAY_PUSH(&translation->devices) = device_events_new(&translation->snapshot, i);
    }
}

static bool refuse_stacks(const char *path, struct read_error *error)
{
    return read_failed(error, path, 0,
                       "the snapshot is over the limit of %d stacks, or %s of them and their names",
                       CATALOG_MAX_ID, format_size(MAX_DEFINED_BYTES).text);
}

static bool translate(struct translation *translation, struct input *input, const char *name,
                      struct read_error *error)
{
    const char *path = input_name(input);
    struct stat status;
    if (stat(path, &status) == 0 && (uint64_t)status.st_size > MAX_PICKLE_BYTES)
        return read_failed(error, path, 0, "the pickle is over the limit of %s; lower max_entries",
                           format_size(MAX_PICKLE_BYTES).text);
    if (!snapshot_read(&translation->snapshot, input, &translation->catalog, error))
        return false;
    if (translation->snapshot.stacks.is_full)
        return refuse_stacks(path, error);
    if (!pages_are_within_limits(&translation->snapshot))
        return read_failed(error, path, 0,
                           "the snapshot is over the limit of %d pages of expandable segments, or "
                           "%d TiB of their addresses",
                           MAX_PAGES, MAX_SPANNED_TIB);
    find_devices(translation);
    write_start(translation, path, name);
    write_events(translation);
    if (translation->snapshot.stacks.is_full)
        return refuse_stacks(path, error);
    return !translation->write_error ||
           read_failed(error, path, 0, IMPORT_STORAGE_ERROR, strerror(translation->write_error));
}

bool trace_is_snapshot(const struct trace *trace)
{
    return catalog_find_named(&trace->catalog, TABLE_NOTICE, NOTICE_SNAPSHOT);
}

bool import_snapshot(const char *path, const char *name, FILE *trace, struct read_error *error)
{
    struct input *input = input_open(path, error);
    if (!input)
        return false;
    struct translation *translation = must_calloc(1, sizeof *translation);
    translation->file = trace;
    bool ok = translate(translation, input, name, error);
    FOR_EACH (device, &translation->devices)
        device_events_free(*device);
    free(translation->devices.items);
    free(translation->definitions.data);
    free(translation->events.data);
    snapshot_clear(&translation->snapshot);
    catalog_clear(&translation->catalog);
    free(translation);
    input_close(input);
    return ok;
}
