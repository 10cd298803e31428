#include "trace/record/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

/* A write returns only when all of it is done, so this is the grain in which progress shows. */
#define WRITE_BYTES (128 * KIB)

static bool write_passed(struct output *output)
{
    const struct text_buffer *text = &output->passed;
    for (size_t done = 0; done < text->size; done += WRITE_BYTES) {
        size_t size = min_u64(text->size - done, WRITE_BYTES);
        if (!trace_file_write(&output->file, FILE_END, text->data + done, size))
            return false;
        output->progress_ns = clock_now_ns();
    }
    return true;
}

static void tend_tail(struct output *output)
{
    if (output->tail_text.size > 0 &&
        !tail_write(&output->tail, &output->file, output->passed_bytes, &output->tail_text))
        output->lacks_tail = true;
    output->tail_text.size = 0;
    if (output->lacks_tail)
        tail_remove(&output->tail);
}

static void await_text(struct output *output)
{
    for (uint32_t seen; seen = eventcount_read(&output->work), !output->busy;)
        eventcount_wait(&output->work, seen, EVENTCOUNT_FOREVER);
}

static void run_file_thread(void *argument)
{
    struct output *output = argument;
    bool good = trace_file_open(&output->file, output->path);
    for (;;) {
        if (!good && !output->failed) {
            trace_file_close(&output->file);
            tail_remove(&output->tail);
            output->failed = true;
        }
        output->busy = false;
        eventcount_signal(&output->idle);
        await_text(output);
        good = good && write_passed(output);
        if (good)
            tend_tail(output);
    }
}

int output_start(struct output *output, const char *path)
{
    snprintf(output->path, sizeof output->path, "%s", path);
    output->busy = true;
    output->progress_ns = clock_now_ns();
    return thread_start(run_file_thread, output, "mempool-file");
}

static void hand_over(struct output *output)
{
    struct text_buffer spare = output->passed;
    if (spare.capacity > 2 * OUTPUT_BACKLOG_BYTES) { /* it grew for a snapshot */
        free(spare.data);
        spare = (struct text_buffer){0};
    }
    spare.size = 0;
    output->passed = output->text;
    output->text = spare;
    output->passed_bytes += output->passed.size;
    output->progress_ns = clock_now_ns();
    output->busy = true;
    eventcount_signal(&output->work);
}

void output_pass(struct output *output)
{
    if (!output->busy && output->text.size > 0 && !output->text.failed)
        hand_over(output);
}

struct text_buffer *output_tail(struct output *output)
{
    return output_is_drained(output) && !output->lacks_tail ? &output->tail_text : NULL;
}

void output_pass_tail(struct output *output)
{
    hand_over(output);
}

static bool await_idle(struct output *output, uint64_t deadline_ns)
{
    for (uint32_t seen; seen = eventcount_read(&output->idle), output->busy;) {
        uint64_t stall_ns = min_u64(deadline_ns, output->progress_ns + OUTPUT_PATIENCE_NS);
        uint64_t left_ns = minus_or_zero(stall_ns, clock_now_ns());
        if (left_ns == 0)
            return false;
        eventcount_wait(&output->idle, seen, left_ns);
    }
    return true;
}

bool output_make_room(struct output *output, uint64_t deadline_ns)
{
    if (!await_idle(output, deadline_ns))
        return false;
    output_pass(output);
    return true;
}

bool output_sync(struct output *output, uint64_t deadline_ns)
{
    return output_make_room(output, deadline_ns) && await_idle(output, deadline_ns);
}

bool output_finish(struct output *output)
{
    if (!await_idle(output, UINT64_MAX))
        return false;
    output->lacks_tail = true;
    return output_sync(output, UINT64_MAX);
}

bool output_is_drained(struct output *output)
{
    return !output->busy && output->text.size == 0;
}

const char *output_trouble(struct output *output)
{
    if (output->failed)
        return output->file.trouble;
    return output->text.failed ? "the host is out of memory" : NULL;
}

void output_disown(struct output *output)
{
    trace_file_disown(&output->file);
    trace_file_disown(&output->tail.file);
}
