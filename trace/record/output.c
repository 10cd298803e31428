#include "trace/record/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

/* write(2) blocks until it is complete, so small writes are what lets us see progress. */
#define WRITE_BYTES (128 * KIB)

static bool write_submitted(struct output *output)
{
    const struct text_buffer *text = &output->submitted;
    for (size_t done = 0; done < text->size; done += WRITE_BYTES) {
        size_t size = min_u64(text->size - done, WRITE_BYTES);
        if (!trace_file_write(&output->file, FILE_END, text->data + done, size))
            return false;
        output->progress_ns = clock_now_ns();
        if (*output->pending_run)
            unlink(output->pending_run);
        *output->pending_run = '\0';
    }
    return true;
}

static void update_tail(struct output *output)
{
    if (output->tail_text.size > 0 &&
        !tail_write(&output->tail, &output->file, output->submitted_bytes, &output->tail_text))
        output->tail_disabled = true;
    output->tail_text.size = 0;
    if (output->tail_disabled)
        tail_remove(&output->tail);
}

static void run_file_thread(void *argument)
{
    struct output *output = argument;
    watchdog_enrol(&output->tid);
    bool good = trace_file_open(&output->file, output->path);
    for (;;) {
        if (!good && !output->failed) {
            trace_file_close(&output->file);
            tail_remove(&output->tail);
            output->failed = true;
        }
        output->busy = false;
        eventcount_signal(&output->idle);
        for (uint32_t seen; seen = eventcount_read(&output->work), !output->busy;)
            eventcount_wait(&output->work, seen, EVENTCOUNT_FOREVER);
        good = good && write_submitted(output);
        if (good)
            update_tail(output);
        output->written_bytes = output->submitted_bytes;
    }
}

int output_start(struct output *output, const char *path)
{
    snprintf(output->path, sizeof output->path, "%s", path);
    output->busy = true;
    output->progress_ns = clock_now_ns();
    return thread_start(run_file_thread, output, "mempool-file");
}

static void swap_buffers(struct output *output)
{
    struct text_buffer spare = output->submitted;
    if (spare.capacity > 2 * OUTPUT_BACKLOG_BYTES) { /* it grew for a snapshot */
        free(spare.data);
        spare = (struct text_buffer){0};
    }
    spare.size = 0;
    output->submitted = output->text;
    output->text = spare;
    output->submitted_bytes += output->submitted.size;
    output->progress_ns = clock_now_ns();
    output->busy = true;
    eventcount_signal(&output->work);
}

void output_submit(struct output *output)
{
    if (!output->busy && output->text.size > 0 && !output->text.failed)
        swap_buffers(output);
}

struct text_buffer *output_tail(struct output *output)
{
    return output_is_drained(output) && !output->tail_disabled ? &output->tail_text : NULL;
}

void output_submit_tail(struct output *output)
{
    swap_buffers(output);
}

static bool await_idle(struct output *output, uint64_t deadline_ns)
{
    for (uint32_t seen; seen = eventcount_read(&output->idle), output->busy;) {
        uint64_t stall_ns = min_u64(deadline_ns, output->progress_ns + OUTPUT_STALL_NS);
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
    output_submit(output);
    return true;
}

bool output_sync(struct output *output, uint64_t deadline_ns)
{
    return output_make_room(output, deadline_ns) && await_idle(output, deadline_ns);
}

static bool await_idle_at_exit(struct output *output)
{
    struct watchdog watchdog = {.tid = &output->tid};
    for (uint32_t seen; seen = eventcount_read(&output->idle), output->busy;) {
        if (!watchdog_wait(&watchdog, &output->idle, seen, output->progress_ns + OUTPUT_STALL_NS))
            return false;
        output->heartbeat_ns = clock_coarse_ns();
    }
    return true;
}

bool output_finish(struct output *output)
{
    if (!await_idle_at_exit(output))
        return false;
    output->tail_disabled = true;
    output_submit(output);
    return await_idle_at_exit(output);
}

bool output_is_drained(struct output *output)
{
    return !output->busy && output->text.size == 0;
}

bool output_has_written(struct output *output, uint64_t bytes)
{
    return output->written_bytes > bytes || (output->written_bytes == bytes && !output->busy);
}

const char *output_failure(struct output *output)
{
    if (output->failed)
        return output->file.failure;
    return output->text.failed ? "the host is out of memory" : NULL;
}

void output_atfork_child(struct output *output)
{
    trace_file_atfork_child(&output->file);
    trace_file_atfork_child(&output->tail.file);
}
