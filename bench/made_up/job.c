#include "bench/made_up/job.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/units.h"
#include "tools/alloc.h"
#include "trace/format/format.h"

enum { SIZE_CLASSES = 64, FLUSH_BYTES = 1 << 16, GPUS_PER_HOST = 8 };

#define FIRST_ADDRESS UINT64_C(0x7f0000000000)
#define DEVICE_ADDRESSES (1024 * GIB)

struct catalog job_catalog;

static struct {
    struct text_buffer text;
    struct catalog_cursor cursor;
    struct ledger *ledger;
    bool in_summary;
    unsigned short seed[3];
    uint64_t events_left, t_ns;
    uint64_t reserved_bytes[GPUS_PER_HOST];
    ARRAY_OF(uint64_t) cached[GPUS_PER_HOST][SIZE_CLASSES];
} job = {.events_left = UINT64_MAX};

static void flush(void)
{
    if (job.text.failed || fwrite(job.text.data, 1, job.text.size, stdout) != job.text.size ||
        fflush(stdout) != 0) {
        perror("make_trace");
        exit(1);
    }
    job.text.size = 0;
}

static void prepare_line(void)
{
    if (job.text.size >= FLUSH_BYTES)
        flush();
    format_catalog(&job.text, &job_catalog, &job.cursor);
}

void job_begin(uint64_t rank)
{
    char host[32], uuid[32];
    snprintf(host, sizeof host, "node%d", (int)(rank / GPUS_PER_HOST));
    struct process_info process = {.host = host,
                                   .job = "bench",
                                   .pool = "fine",
                                   .argv = (const char *[]){"python", "train.py"},
                                   .argc = 2,
                                   .pid = 100000 + rank,
                                   .rank = rank,
                                   .local_rank = rank % GPUS_PER_HOST,
                                   .unix_ns = 1798761600 * NS_PER_S};
    job.seed[1] = rank;
    job.ledger = must(ledger_create());
    job.text.failed = !catalog_set_process(&job_catalog, &process);
    for (int device = 0; device < GPUS_PER_HOST; device++) {
        snprintf(uuid, sizeof uuid, "GPU-%08x-%d", (unsigned)rank, device);
        catalog_set_device(&job_catalog, device,
                           &(struct device_info){uuid, "Made-up GPU", 80 * GIB});
    }
    format_start(&job.text, &process);
}

void job_end(void)
{
    prepare_line();
    format_end(&job.text, &(struct process_end){.t_ns = job.t_ns});
    flush();
}

uint64_t job_random(uint64_t below)
{
    return nrand48(job.seed) % below;
}

void job_emit(struct event event)
{
    if (job_has_stopped())
        return;
    job.events_left--;
    event.t_ns = job.t_ns += 2000 + job_random(20000);
    event.tid = job_catalog.process->pid;
    ledger_apply(job.ledger, &event, NULL);
    if (job.in_summary)
        return;
    prepare_line();
    format_event(&job.text, &event);
}

void job_stop_after(uint64_t events)
{
    job.events_left = events;
}

bool job_has_stopped(void)
{
    return job.events_left == 0;
}

void job_summarise(enum summary_kind kind)
{
    prepare_line();
    if (!job.in_summary)
        format_gap(&job.text, job.t_ns, GAP_LIMIT);
    job.in_summary = true;
    format_summary(&job.text, job.ledger, job.t_ns, kind);
}

uint32_t job_python(const char *function, uint32_t line, uint32_t depth, uint32_t user_every)
{
    static uint32_t call;
    if (!call)
        call = catalog_add_function(
            &job_catalog, "/opt/env/lib/python3.12/site-packages/torch/nn/modules/module.py",
            "Module._call_impl");
    uint32_t own = catalog_add_function(&job_catalog, "train.py", function);
    struct python_frame frames[CATALOG_MAX_FRAMES];
    for (uint32_t i = 0; i < depth; i++)
        frames[i] = (i + 1) % user_every ? (struct python_frame){call, 1700 + i % 50}
                                         : (struct python_frame){own, line};
    return catalog_add_python(&job_catalog, frames, depth);
}

static int size_class(uint64_t size)
{
    return 64 - __builtin_clzll(size - 1);
}

static uint64_t take_segment(const struct event *tensor)
{
    int device = tensor->device, bits = size_class(tensor->size);
    if (job.cached[device][bits].count)
        return job.cached[device][bits].items[--job.cached[device][bits].count];
    struct event event = {.kind = EVENT_ACQUIRE,
                          .addr = FIRST_ADDRESS + device * DEVICE_ADDRESSES +
                                  job.reserved_bytes[device],
                          .size = UINT64_C(1) << bits,
                          .device = tensor->device,
                          .owner = OWNER_TORCH};
    job.reserved_bytes[device] += event.size;
    job_emit(event);
    event.kind = EVENT_ALLOC;
    event.block = event.size;
    event.stack = tensor->stack;
    event.dur_ns = 120 * NS_PER_US;
    event.flags = FLAG_FRAMEWORK;
    job_emit(event);
    return event.addr;
}

struct tensor job_tensor(struct event like)
{
    like.kind = EVENT_TENSOR_ALLOC;
    like.owner = OWNER_TORCH;
    like.addr = take_segment(&like);
    like.block = job.reserved_bytes[like.device];
    job_emit(like);
    return (struct tensor){like.addr, like.size, like.device};
}

void job_drop(struct tensor tensor)
{
    *ARRAY_PUSH(&job.cached[tensor.device][size_class(tensor.size)]) = tensor.addr;
    job_emit((struct event){.kind = EVENT_TENSOR_FREE,
                            .addr = tensor.addr,
                            .size = tensor.size,
                            .block = job.reserved_bytes[tensor.device],
                            .device = tensor.device,
                            .owner = OWNER_TORCH});
}
