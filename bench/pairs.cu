// Times allocations and their frees. Each line of stdin asks for one round:
//
//     ALLOCATOR BYTES BATCH THREADS KERNELS SECONDS
//
// Every thread allocates BATCH blocks, launches KERNELS kernels on them, frees them, and repeats
// for about SECONDS. Equal lines in a row share one warm allocator. Each gets one line of JSON: the
// wall time per pair, and how many blocks the process has allocated, to check its trace against.
#include "bench/allocator.hpp"

#include <pthread.h>

#include <algorithm>
#include <iostream>
#include <sstream>
#include <thread>
#include <vector>

constexpr double CALIBRATION_SECONDS = 0.002; // well above what waking the threads takes
constexpr long long KERNEL_CYCLES = 20'000;   // about 10 µs

struct Case {
    std::string allocator;
    size_t bytes, batch, threads, kernels;
    double seconds;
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
    if (test.allocator.find('@') != std::string::npos) // until the shim pools every call site
        seconds_for(allocator, test, 1000);
    for (size_t repeats = 1;; repeats *= 2) {
        double seconds =
            std::min(seconds_for(allocator, test, repeats), seconds_for(allocator, test, repeats));
        if (seconds >= CALIBRATION_SECONDS)
            return std::max(1.0, repeats * test.seconds / seconds);
    }
}

static Case read_case(const std::string &line)
{
    Case test;
    std::istringstream words(line);
    words >> test.allocator >> test.bytes >> test.batch >> test.threads >> test.kernels >>
        test.seconds;
    if (!words || !test.batch || !test.threads) {
        std::fprintf(stderr, "expected ALLOCATOR BYTES BATCH THREADS KERNELS SECONDS\n");
        std::exit(EXIT_FAILURE);
    }
    return test;
}

static void serve_rounds()
{
    std::unique_ptr<Allocator> allocator;
    size_t repeats = 0;
    for (std::string line, previous; std::getline(std::cin, line); previous = line) {
        Case test = read_case(line);
        if (line != previous) {
            while (streams.size() < test.threads)
                CHECK(cudaStreamCreateWithFlags(&streams.emplace_back(), cudaStreamNonBlocking));
            allocator.reset();
            allocator = make_allocator(test.allocator);
            repeats = repeats_for_a_round(*allocator, test);
        }
        size_t pairs = repeats * test.batch * test.threads;
        double us = 1e6 * seconds_for(*allocator, test, repeats) / pairs;
        std::printf("{\"us\": %.4f, \"allocations\": %zu}\n", us, allocations);
        std::fflush(stdout);
    }
}

int main()
{
    // The driver carves small blocks out of 2 MiB pages and gives a page back once it is empty.
    // Real programs have some small block live, so cudaMalloc isn't charged for that here.
    void *small_block;
    CHECK(cudaMalloc(&small_block, 1));
    allocations++;

    serve_rounds();
    CHECK(cudaFree(small_block));
}
