/* Writes the trace of a made-up PyTorch job to stdout, through the shim's own formatter:
 *
 *     make_trace EVENTS [RANK]
 *
 * A transformer trains on batches of varying length, with tensors carved from segments that are
 * taken as they are needed. One line leaks 512 bytes a step. */
#include <stdio.h>
#include <stdlib.h>

#include "base/macros.h"
#include "base/units.h"
#include "trace/format.h"

enum {
    LAYERS = 24,
    OPS = 12, /* in a layer; each has a weight, an activation and a temporary */
    TOKEN_BYTES = 16 * 1024,
    WEIGHT_BYTES = 4 * 1024 * 1024,
    LEAK_BYTES = 512,
    SIZE_CLASSES = 64,
    MAX_CACHED = 4 * LAYERS * OPS,
    FLUSH_BYTES = 1 << 16,
};

enum phase { SET_UP, FORWARD, BACKWARD, UPDATE, LOG, PHASES };

struct tensor {
    uint64_t addr, size;
};

static struct job {
    struct catalog catalog;
    struct text_buffer text;
    uint32_t stacks[PHASES][OPS];
    unsigned short seed[3];
    uint64_t events_left, t_ns, reserved_bytes;
    /* Each tensor has a segment of the next power of two, which is cached once it is free. */
    uint64_t cached[SIZE_CLASSES][MAX_CACHED];
    size_t cached_count[SIZE_CLASSES];
} job;

static void flush(void)
{
    if (job.text.failed || fwrite(job.text.data, 1, job.text.size, stdout) != job.text.size) {
        perror("make_trace");
        exit(1);
    }
    job.text.size = 0;
}

static void emit(struct event event)
{
    if (job.events_left == 0)
        return;
    job.events_left--;
    event.t_ns = job.t_ns += 2000 + nrand48(job.seed) % 20000;
    event.tid = job.catalog.process->pid;
    event.owner = OWNER_TORCH;
    format_event(&job.text, &event);
    if (job.text.size >= FLUSH_BYTES)
        flush();
}

static int size_class(uint64_t size)
{
    return 64 - __builtin_clzll(size - 1);
}

static uint64_t take_segment(int bits, uint32_t stack)
{
    if (job.cached_count[bits])
        return job.cached[bits][--job.cached_count[bits]];
    struct event event = {.kind = EVENT_ACQUIRE,
                          .addr = UINT64_C(0x7f0000000000) + job.reserved_bytes,
                          .size = UINT64_C(1) << bits};
    job.reserved_bytes += event.size;
    emit(event);
    emit((struct event){.kind = EVENT_ALLOC,
                        .addr = event.addr,
                        .size = event.size,
                        .block = event.size,
                        .stack = stack,
                        .dur_ns = 120 * NS_PER_US,
                        .flags = FLAG_FRAMEWORK});
    return event.addr;
}

static struct tensor make(enum phase phase, int op, uint64_t size)
{
    uint32_t stack = job.stacks[phase][op];
    struct tensor tensor = {take_segment(size_class(size), stack), size};
    emit((struct event){.kind = EVENT_TENSOR_ALLOC,
                        .addr = tensor.addr,
                        .size = size,
                        .block = job.reserved_bytes,
                        .stack = stack,
                        .flags = phase == BACKWARD ? FLAG_BACKWARD : 0});
    return tensor;
}

static void drop(struct tensor tensor)
{
    int bits = size_class(tensor.size);
    job.cached[bits][job.cached_count[bits]++] = tensor.addr;
    emit((struct event){.kind = EVENT_TENSOR_FREE,
                        .addr = tensor.addr,
                        .size = tensor.size,
                        .block = job.reserved_bytes});
}

static void train_step(void)
{
    static struct tensor activations[LAYERS * OPS], gradients[LAYERS * OPS];
    uint64_t batch_bytes = (256 + nrand48(job.seed) % 768) * TOKEN_BYTES;
    for (int i = 0; i < LAYERS * OPS; i++) {
        struct tensor temporary = make(FORWARD, i % OPS, 4 * batch_bytes);
        activations[i] = make(FORWARD, i % OPS, batch_bytes);
        drop(temporary);
    }
    make(LOG, 0, LEAK_BYTES);
    for (int i = LAYERS * OPS - 1; i >= 0; i--) {
        struct tensor flowing = make(BACKWARD, i % OPS, batch_bytes);
        gradients[i] = make(BACKWARD, i % OPS, WEIGHT_BYTES);
        drop(activations[i]);
        drop(flowing);
    }
    for (int i = 0; i < LAYERS * OPS; i++) {
        drop(make(UPDATE, 0, WEIGHT_BYTES));
        drop(gradients[i]);
    }
}

/* Some thirty frames each, as under a model's nested modules. */
static void define_stacks(void)
{
    static const char *const names[PHASES] = {"build", "forward", "backward", "update", "log"};
    uint32_t call = catalog_add_function(
        &job.catalog, "/opt/env/lib/python3.12/site-packages/torch/nn/modules/module.py",
        "Module._call_impl");
    for (int phase = 0; phase < PHASES; phase++) {
        uint32_t own = catalog_add_function(&job.catalog, "train.py", names[phase]);
        for (int op = 0; op < OPS; op++) {
            struct python_frame frames[30];
            for (size_t i = 0; i < COUNT_OF(frames); i++)
                frames[i] = (struct python_frame){i % 3 == 2 ? own : call, 100 * phase + op + 1};
            uint32_t python = catalog_add_python(&job.catalog, frames, COUNT_OF(frames));
            job.stacks[phase][op] = catalog_add_stack(&job.catalog, python, 0);
        }
    }
}

static void begin(uint64_t rank)
{
    enum { GPUS_PER_HOST = 8 };
    char host[32], uuid[32];
    snprintf(host, sizeof host, "node%d", (int)(rank / GPUS_PER_HOST));
    snprintf(uuid, sizeof uuid, "GPU-%08x", (unsigned)rank);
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
    job.text.failed = !catalog_set_process(&job.catalog, &process);
    catalog_set_device(&job.catalog, 0, &(struct device_info){uuid, "Made-up GPU", 80 * GIB});
    define_stacks();
    format_start(&job.text, &process);
    format_catalog(&job.text, &job.catalog, &(struct catalog_cursor){0});
    flush();
}

int main(int argc, char **argv)
{
    uint64_t rank = 0;
    if (argc < 2 || argc > 3 || !parse_count(argv[1], &job.events_left) ||
        (argc == 3 && !parse_count(argv[2], &rank))) {
        fputs("usage: make_trace EVENTS [RANK]\n", stderr);
        return 2;
    }
    begin(rank);
    for (int i = 0; i < 3 * LAYERS * OPS; i++) /* weights, and the optimizer's two moments */
        make(SET_UP, i % OPS, WEIGHT_BYTES);
    while (job.events_left)
        train_step();
    format_end(&job.text, &(struct process_end){.t_ns = job.t_ns});
    flush();
    return fflush(stdout) != 0;
}
