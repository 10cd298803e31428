// Times allocations and their frees. Each line of stdin is a case:
//
//     ALLOCATOR BYTES BATCH THREADS KERNELS
//
// Every thread allocates BATCH blocks, launches KERNELS kernels on them, frees them, and repeats.
// Each case gets one line of JSON: the wall time per pair in each round, and how many blocks the
// process has allocated so far, to check its trace against.
#include "bench/allocator.hpp"

#include <pthread.h>

#include <algorithm>
#include <iostream>
#include <thread>
#include <vector>

constexpr int ROUNDS = 5;
constexpr double ROUND_SECONDS = 0.012;
constexpr long long KERNEL_CYCLES = 20'000; // about 10 µs

struct Case {
    std::string allocator;
    size_t bytes, batch, threads, kernels;
};

struct Span {
    double start, end;
};

// One for each thread. They last, since pools remember the streams that they have seen.
static std::vector<cudaStream_t> streams;
static size_t allocations;

__global__ void touch_slowly(char *block)
{
    for (long long start = clock64(); clock64() - start < KERNEL_CYCLES;)
        ;
    *block = 1;
}

static Span repeat_in_thread(Allocator &allocator, const Case &test, size_t repeats,
                             cudaStream_t stream, pthread_barrier_t *ready)
{
    std::vector<void *> blocks(test.batch);
    auto repeat = [&](size_t count) {
        for (size_t i = 0; i < count; i++) {
            for (void *&block : blocks)
                block = allocator.allocate(test.bytes, stream);
            for (size_t k = 0; k < test.kernels; k++)
                touch_slowly<<<1, 1, 0, stream>>>(static_cast<char *>(blocks[k % test.batch]));
            for (void *block : blocks)
                allocator.free(block, test.bytes, stream);
        }
        CHECK(cudaStreamSynchronize(stream));
        CHECK(cudaGetLastError());
    };
    CHECK(cudaSetDevice(0));
    repeat(1); // a thread's first calls set it up
    pthread_barrier_wait(ready);
    double start = now_seconds();
    repeat(repeats);
    return {start, now_seconds()};
}

static double seconds_for(Allocator &allocator, const Case &test, size_t repeats)
{
    pthread_barrier_t ready;
    pthread_barrier_init(&ready, nullptr, test.threads);
    std::vector<Span> spans(test.threads);
    std::vector<std::thread> threads;
    for (size_t i = 0; i < test.threads; i++)
        threads.emplace_back(
            [&, i] { spans[i] = repeat_in_thread(allocator, test, repeats, streams[i], &ready); });
    for (std::thread &thread : threads)
        thread.join();
    pthread_barrier_destroy(&ready);
    allocations += (repeats + 1) * test.batch * test.threads;

    Span all = spans[0];
    for (Span span : spans)
        all = {std::min(all.start, span.start), std::max(all.end, span.end)};
    return all.end - all.start;
}

// Also warms the allocator up. The better of two tries counts, so that one stall, or a pool that is
// still growing, can't make the rounds too short to measure.
static size_t repeats_for_a_round(Allocator &allocator, const Case &test)
{
    for (size_t repeats = 1;; repeats *= 4) {
        double seconds =
            std::min(seconds_for(allocator, test, repeats), seconds_for(allocator, test, repeats));
        if (seconds >= ROUND_SECONDS / 8)
            return std::max(1.0, repeats * ROUND_SECONDS / seconds);
    }
}

static void measure(const Case &test)
{
    while (streams.size() < test.threads)
        CHECK(cudaStreamCreateWithFlags(&streams.emplace_back(), cudaStreamNonBlocking));
    auto allocator = make_allocator(test.allocator);
    size_t repeats = repeats_for_a_round(*allocator, test);
    size_t pairs = repeats * test.batch * test.threads;

    std::printf("{\"pairs_per_round\": %zu, \"us\": [", pairs);
    for (int round = 0; round < ROUNDS; round++)
        std::printf("%s%.4f", round ? ", " : "",
                    1e6 * seconds_for(*allocator, test, repeats) / pairs);
    std::printf("], \"allocations\": %zu}\n", allocations);
    std::fflush(stdout);
}

int main()
{
    // The driver carves small blocks out of 2 MiB pages and gives a page back once it is empty.
    // Real programs have some small block live, so cudaMalloc isn't charged for that here.
    void *small_block;
    CHECK(cudaMalloc(&small_block, 1));
    allocations++;

    Case test;
    while (std::cin >> test.allocator >> test.bytes >> test.batch >> test.threads >> test.kernels)
        measure(test);
    CHECK(cudaFree(small_block));
}
