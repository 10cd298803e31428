/* Jobs that repeat a step, so that pages move in the background, and meddle with it. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/macros.h"
#include "tests/shim/swap/job.h"

enum { STEPS = 8, LEARNT_BY_STEP = 5 };

static uint32_t word_of(int step, int layer)
{
    return 1000 * step + layer + 1;
}

/* Does something else after each layer of the forward pass, and may change what is saved. */
typedef void meddler(int step, int layer, uint32_t expected[LAYERS]);

static void train_step(int step, int layers, meddler *meddle)
{
    uint32_t expected[LAYERS];
    for (int layer = 0; layer < layers; layer++) {
        saved[layer] = filled(BLOCK_BYTES, expected[layer] = word_of(step, layer));
        if (meddle)
            meddle(step, layer, expected);
    }
    for (int layer = layers - 1; layer >= 0; layer--) {
        CHECK(launch_copy(&kernels, stream, evidence, saved[layer], PROBE_BYTES, LAYER_NS));
        expect_words(saved[layer], BLOCK_BYTES, expected[layer], stream);
        CHECK(cuMemFree(saved[layer]));
    }
}

static void train_with(meddler *meddle)
{
    for (int step = 0; step < STEPS; step++)
        train_step(step, LAYERS, meddle);
}

static void train(void)
{
    train_with(NULL);
}

static void leave_the_pattern(void)
{
    train();
    train_step(0, LAYERS - 5, NULL);
    for (int i = 0; i < 5; i++)
        CHECK(cuMemFree(filled(2 * BLOCK_BYTES, i)));
    for (int step = 0; step < STEPS; step++)
        train_step(step, step < 2 ? LAYERS : LAYERS - 1, NULL);
}

/* Writes the table with kernels, in halves that no one could know for addresses. */
static void hide_in_table(CUdeviceptr at, CUdeviceptr to, CUdeviceptr from, CUstream on)
{
    const uint32_t halves[] = {to, to >> 32, from, from >> 32};
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        CHECK(launch_fill(&kernels, on, at + i * sizeof *halves, sizeof *halves, halves[i], 0));
}

static void read_hidden(int step, int layer, uint32_t expected[LAYERS])
{
    int other = (step + layer) % (layer / 2 + 1);
    hide_in_table(table, evidence, saved[other] + BLOCK_BYTES - PROBE_BYTES, stream);
    CHECK(launch_through(&kernels, stream, table, PROBE_BYTES, 0));
    expect_words(evidence, PROBE_BYTES, expected[other], stream);
}

static void read_through_hidden_table(void)
{
    train_with(read_hidden);
}

static void write_hidden(int step, int layer, uint32_t expected[LAYERS])
{
    int other = (step + layer) % (layer / 2 + 1);
    hide_in_table(table, saved[other], saved[layer], stream);
    CHECK(launch_through(&kernels, stream, table, BLOCK_BYTES, 0));
    expected[other] = expected[layer];
}

static void write_through_hidden_table(void)
{
    train_with(write_hidden);
}

static void write_hidden_late(int step, int layer, uint32_t expected[LAYERS])
{
    if (step == STEPS - 1 && layer == LAYERS - 1)
        write_hidden(step, layer, expected);
}

/* With a kernel that the learned step doesn't have. */
static void write_through_hidden_table_once(void)
{
    train_with(write_hidden_late);
}

/* The table is uploaded long before it is used. */
static void write_uploaded(int step, int layer, uint32_t expected[LAYERS])
{
    (void)step;
    if (layer == 1)
        CHECK(cuMemcpyHtoDAsync(table, saved, 2 * sizeof *saved, stream));
    if (layer < 2)
        return;
    CHECK(launch_through(&kernels, stream, table, BLOCK_BYTES, 0));
    expected[0] = expected[1];
}

static void write_through_uploaded_table(void)
{
    train_with(write_uploaded);
}

/* Which block is written differs from step to step, so no pattern foresees it. */
static void write_on_side_stream(int step, int layer, uint32_t expected[LAYERS])
{
    static CUstream side;
    if (!side)
        CHECK(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
    int other = step < LEARNT_BY_STEP ? layer : (step + layer) % (layer + 1);
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemsetD32Async(saved[other], ++expected[other], BLOCK_BYTES / sizeof(uint32_t), side));
    CHECK(cuStreamSynchronize(side));
}

static void write_out_of_turn(void)
{
    train_with(write_on_side_stream);
}

static atomic_bool training;

static void *keep_writing(void *block)
{
    CUstream own;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
    for (uint32_t word = 1; training; word++) {
        CHECK(launch_fill(&kernels, own, (uintptr_t)block, BLOCK_BYTES, word, LAYER_NS));
        usleep(word % 8 * 5000);
        expect_words((uintptr_t)block, BLOCK_BYTES, word, own);
    }
    return NULL;
}

static void share_with_threads(void)
{
    pthread_t threads[2];
    training = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        CUdeviceptr block = filled(BLOCK_BYTES, 0);
        CHECK(cuStreamSynchronize(stream));
        pthread_create(&threads[i], NULL, keep_writing, (void *)block);
    }
    train();
    training = false;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}

static CUgraphExec graph;
static CUdeviceptr graph_source, graph_target;

static void launch_graph(int step, int layer, uint32_t expected[LAYERS])
{
    (void)step;
    if (layer % 4 != 3)
        return;
    CHECK(launch_fill(&kernels, stream, graph_source, BLOCK_BYTES, expected[layer], 0));
    CHECK(cuGraphLaunch(graph, stream));
    expect_words(graph_target, BLOCK_BYTES, expected[layer], stream);
}

/* The graph hides its addresses, too. */
static void write_from_graph(void)
{
    CUgraph captured;
    graph_source = filled(BLOCK_BYTES, 0);
    graph_target = filled(BLOCK_BYTES, 0);
    hide_in_table(table, graph_target, graph_source, stream);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(launch_through(&kernels, stream, table, BLOCK_BYTES, LAYER_NS));
    CHECK(cuStreamEndCapture(stream, &captured));
    CHECK(cuGraphInstantiate(&graph, captured, 0));
    train_with(launch_graph);
}

/* Prints the address of the block that the capture names, which is then the idlest of all. */
static void name_in_a_capture(void)
{
    CUgraph captured;
    CUdeviceptr named = filled(BLOCK_BYTES, 0);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(launch_fill(&kernels, stream, named, BLOCK_BYTES, 1, 0));
    CHECK(cuStreamEndCapture(stream, &captured));
    CHECK(cuGraphInstantiate(&graph, captured, 0));
    train_step(0, LAYERS, NULL);
    CHECK(cuGraphLaunch(graph, stream));
    expect_words(named, BLOCK_BYTES, 1, stream);
    printf("%llu\n", named);
}

/* Twice the limit, in a step too short to hide any move. Each step hands the words on to the next
 * part of each block, so the last part is right only if every step was. */
static void update_lasting_state(void)
{
    enum { BLOCKS = 8, UPDATES = 10 };
    for (int i = 0; i < BLOCKS; i++) {
        CHECK(cuMemAlloc(&saved[i], 16 * MIB));
        CHECK(launch_fill(&kernels, stream, saved[i], PROBE_BYTES, i + 1, 0));
    }
    for (uint64_t at = 0; at < UPDATES * PROBE_BYTES; at += PROBE_BYTES)
        for (int i = 0; i < BLOCKS; i++)
            CHECK(launch_copy(&kernels, stream, saved[i] + at + PROBE_BYTES, saved[i] + at,
                              PROBE_BYTES, 0));
    for (int i = 0; i < BLOCKS; i++)
        expect_words(saved[i] + UPDATES * PROBE_BYTES, PROBE_BYTES, i + 1, stream);
}

const struct job stepping_jobs[] = {
    JOB(train),
    JOB(leave_the_pattern),
    JOB(read_through_hidden_table),
    JOB(write_through_hidden_table),
    JOB(write_through_hidden_table_once),
    JOB(write_through_uploaded_table),
    JOB(write_out_of_turn),
    JOB(share_with_threads),
    JOB(write_from_graph),
    JOB(name_in_a_capture),
    JOB(update_lasting_state),
    {0},
};
