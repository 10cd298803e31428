#include "tools/runs/newest.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "tools/runs/parallel.h"
#include "trace/read/reader.h"

enum { TAIL_BYTES = 4 * KIB /* dozens of events */, STREAM_BYTES = 64 * KIB };

struct member {
    const struct process *process;
    uint64_t end_unix_ns;
    struct member *parent; /* union-find: each run is a tree, whose root has NULL */
};

static uint64_t latest_time(const char *text, size_t size)
{
    uint64_t latest_ns = 0;
    for (const char *end = text + size, *stop; text < end; text = stop + (stop < end)) {
        stop = memchr(text, '\n', end - text);
        stop = stop ? stop : end;
        json_t *object = json_loadb(text, stop - text, 0, NULL);
        json_int_t t_ns = json_integer_value(json_object_get(object, "t"));
        latest_ns = max_u64(latest_ns, t_ns > 0 ? (uint64_t)t_ns : 0);
        json_decref(object);
    }
    return latest_ns;
}

/* The latest time in the file's last lines, or 0. */
static uint64_t length_from_tail(const struct process *process)
{
    FILE *file = fopen(process->path, "re");
    if (!file)
        return 0;
    char tail[TAIL_BYTES];
    fseeko(file, (off_t)minus_or_zero(process->file_bytes, TAIL_BYTES), SEEK_SET);
    size_t size = fread(tail, 1, sizeof tail, file);
    fclose(file);
    return latest_time(tail, size);
}

/* The same for a compressed file, whose last lines can only be reached from its start. */
static uint64_t length_from_stream(const struct process *process)
{
    struct read_error ignored;
    struct input *input = input_open(process->path, &ignored);
    if (!input)
        return 0;
    char text[STREAM_BYTES];
    size_t size = 0;
    for (ssize_t count;
         (count = input_read(input, text + size, sizeof text - size, &ignored)) > 0;) {
        size_t kept = min_u64(size + count, TAIL_BYTES);
        memmove(text, text + size + count - kept, kept);
        size = kept;
    }
    input_close(input);
    return latest_time(text, size);
}

/* Read errors are ignored: they are reported later if the trace is of the newest run. */
static uint64_t length_from_reading(const struct process *process)
{
    struct trace trace;
    struct read_error ignored;
    struct reader *reader = reader_open(process->path, &trace, 1, &ignored);
    if (!reader)
        return 0;
    for (struct item item; reader_next(reader, &item, &ignored) > ITEM_END;)
        continue;
    uint64_t length_ns = trace.ledger->t_ns;
    reader_close(reader);
    trace_clear(&trace);
    return length_ns;
}

static void find_end(size_t index, void *members)
{
    struct member *member = (struct member *)members + index;
    uint64_t length_ns = length_from_tail(member->process);
    if (length_ns == 0)
        length_ns = length_from_stream(member->process);
    if (length_ns == 0) /* it was cut short within a long snapshot, whose lines have no time */
        length_ns = length_from_reading(member->process);
    member->end_unix_ns = member->process->info->unix_ns + length_ns;
}

static struct member *root_of(struct member *member)
{
    for (; member->parent; member = member->parent)
        if (member->parent->parent)
            member->parent = member->parent->parent;
    return member;
}

static void join(struct member *a, struct member *b)
{
    a = root_of(a);
    b = root_of(b);
    if (a != b)
        b->parent = a;
}

/* `members` are in order of their start. */
static void join_overlapping(struct member *members, size_t count)
{
    parallel_for(count - 1, find_end, members); /* no process begins after the last */
    uint64_t end_unix_ns = members[0].end_unix_ns;
    for (size_t i = 1; i < count; i++) {
        if (members[i].process->info->unix_ns <= end_unix_ns)
            join(&members[i - 1], &members[i]);
        end_unix_ns = max_u64(end_unix_ns, members[i].end_unix_ns);
    }
}

static int by_job_and_rank(const void *left, const void *right)
{
    const struct process_info *a = (*(struct member *const *)left)->process->info;
    const struct process_info *b = (*(struct member *const *)right)->process->info;
    int order = strcmp(a->job, b->job);
    order = order ? order : strcmp(a->role, b->role);
    return order ? order : LARGER_FIRST(a->rank, b->rank);
}

/* If a rank appears twice under one job id, the id was reused, as a fixed `--rdzv-id` is. Only the
 * clocks can then tell the runs apart. */
static void join_job(struct member **members, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (members[i]->process->info->rank != NO_RANK &&
            by_job_and_rank(&members[i - 1], &members[i]) == 0)
            return;
    for (size_t i = 1; i < count; i++)
        join(members[0], members[i]);
}

static int by_run_id(const void *left, const void *right)
{
    return strcmp((*(struct member *const *)left)->process->info->run,
                  (*(struct member *const *)right)->process->info->run);
}

static void join_by_ids(struct member *members, size_t count)
{
    struct member **sorted = must_calloc(count, sizeof *sorted);
    for (size_t i = 0; i < count; i++)
        sorted[i] = &members[i];
    qsort(sorted, count, sizeof *sorted, by_run_id);
    for (size_t i = 1; i < count; i++)
        if (*sorted[i]->process->info->run && by_run_id(&sorted[i - 1], &sorted[i]) == 0)
            join(sorted[i - 1], sorted[i]);

    qsort(sorted, count, sizeof *sorted, by_job_and_rank);
    for (size_t first = 0, end = 0; first < count; first = end) {
        const char *job = sorted[first]->process->info->job;
        while (end < count && strcmp(sorted[end]->process->info->job, job) == 0)
            end++;
        if (*job)
            join_job(sorted + first, end - first);
    }
    free(sorted);
}

static size_t count_runs(const struct member *members, size_t count)
{
    size_t runs = 0;
    for (size_t i = 0; i < count; i++)
        runs += !members[i].parent;
    return runs;
}

static int by_start(const void *a, const void *b)
{
    const struct process *x = a, *y = b;
    return LARGER_FIRST(y->info->unix_ns, x->info->unix_ns);
}

size_t keep_newest_run(process_list *processes)
{
    ARRAY_SORT(processes, by_start);
    size_t count = processes->count;
    struct member *members = must_calloc(count, sizeof *members);
    for (size_t i = 0; i < count; i++)
        members[i].process = &processes->items[i];

    join_by_ids(members, count);
    if (count_runs(members, count) > 1)
        join_overlapping(members, count);

    const struct member *newest = root_of(&members[count - 1]);
    processes->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (root_of(&members[i]) == newest)
            processes->items[processes->count++] = processes->items[i];
        else
            process_clear(&processes->items[i]);
    }
    size_t runs = count_runs(members, count);
    free(members);
    return runs;
}
