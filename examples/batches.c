/* Pads batches of sentences on the GPU, through the driver API. Every batch has another length, so
 * every batch asks for buffers of another size: the job that a rounding pool is for. The program
 * knows nothing of mempool, and checks its own results.
 *
 *     mempool run build/examples/batches && mempool stats
 */
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BATCHES = 200,
    SENTENCES = 16, /* in a batch */
    MIN_WORDS = 8,
    MAX_WORDS = 400,
    WORD_VALUES = 128, /* the width of a word's embedding */
    PADDING = 0,
};

struct batch {
    size_t values[SENTENCES]; /* in each sentence */
    size_t total_values;
    size_t row_values; /* in the longest sentence, and so in each padded row */
};

#define CHECK(call) check(call, #call)

static void check(CUresult status, const char *call)
{
    if (status == CUDA_SUCCESS)
        return;
    const char *name = "an unknown error";
    cuGetErrorName(status, &name);
    fprintf(stderr, "batches: %s failed with %s\n", call, name);
    exit(EXIT_FAILURE);
}

static size_t bytes_of(size_t values)
{
    return values * sizeof(uint32_t);
}

static struct batch next_batch(unsigned *seed)
{
    struct batch batch = {0};
    size_t most_words = MIN_WORDS + rand_r(seed) % (MAX_WORDS - MIN_WORDS + 1);
    for (int i = 0; i < SENTENCES; i++) {
        batch.values[i] = (1 + rand_r(seed) % most_words) * WORD_VALUES;
        batch.total_values += batch.values[i];
        if (batch.values[i] > batch.row_values)
            batch.row_values = batch.values[i];
    }
    return batch;
}

/* The sentences end to end, on the device. Their values count up from `first`. */
static CUdeviceptr upload(const struct batch *batch, uint32_t first)
{
    uint32_t *staging;
    CHECK(cuMemAllocHost((void **)&staging, bytes_of(batch->total_values)));
    for (size_t i = 0; i < batch->total_values; i++)
        staging[i] = first + i;

    CUdeviceptr packed;
    CHECK(cuMemAlloc(&packed, bytes_of(batch->total_values)));
    CHECK(cuMemcpyHtoD(packed, staging, bytes_of(batch->total_values)));
    CHECK(cuMemFreeHost(staging));
    return packed;
}

/* One row for each sentence, all as long as the longest. */
static CUdeviceptr pad(const struct batch *batch, CUdeviceptr packed)
{
    CUdeviceptr padded;
    CHECK(cuMemAlloc(&padded, bytes_of(SENTENCES * batch->row_values)));
    CHECK(cuMemsetD32(padded, PADDING, SENTENCES * batch->row_values));
    for (int i = 0; i < SENTENCES; i++) {
        CUdeviceptr row = padded + bytes_of(i * batch->row_values);
        CHECK(cuMemcpyDtoD(row, packed, bytes_of(batch->values[i])));
        packed += bytes_of(batch->values[i]);
    }
    return padded;
}

static size_t count_wrong_values(const struct batch *batch, CUdeviceptr padded, uint32_t first)
{
    uint32_t *rows;
    CHECK(cuMemAllocHost((void **)&rows, bytes_of(SENTENCES * batch->row_values)));
    CHECK(cuMemcpyDtoH(rows, padded, bytes_of(SENTENCES * batch->row_values)));

    size_t wrong = 0;
    uint32_t next = first;
    for (int i = 0; i < SENTENCES; i++) {
        const uint32_t *row = rows + i * batch->row_values;
        for (size_t j = 0; j < batch->row_values; j++)
            wrong += row[j] != (j < batch->values[i] ? next++ : PADDING);
    }
    CHECK(cuMemFreeHost(rows));
    return wrong;
}

int main(void)
{
    CUdevice device;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));

    unsigned seed = 1;
    size_t values = 0;
    size_t wrong = 0;
    for (int i = 0; i < BATCHES; i++) {
        struct batch batch = next_batch(&seed);
        /* No value comes twice, so what a reused block still holds can't pass for a result. */
        uint32_t first = PADDING + 1 + values;
        CUdeviceptr packed = upload(&batch, first);
        CUdeviceptr padded = pad(&batch, packed);
        CHECK(cuMemFree(packed));
        wrong += count_wrong_values(&batch, padded, first);
        CHECK(cuMemFree(padded));
        values += batch.total_values;
    }

    CHECK(cuDevicePrimaryCtxRelease(device));
    printf("padded %d batches, %zu values: %zu wrong\n", BATCHES, values, wrong);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
