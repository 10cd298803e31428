// The allocators that the benchmarks compare, behind one interface. The shim is not among them:
// it is `cudaMalloc` again, in a process that preloads it. Any thread may allocate and free.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

#define CHECK(call) check(call, #call)

inline void check(cudaError_t status, const char *call)
{
    if (status == cudaSuccess)
        return;
    std::fprintf(stderr, "%s failed: %s\n", call, cudaGetErrorString(status));
    std::exit(EXIT_FAILURE);
}

inline double now_seconds()
{
    auto since_boot = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double>(since_boot).count();
}

struct Allocator {
    virtual ~Allocator() = default;
    virtual void *allocate(size_t bytes, cudaStream_t stream) = 0;
    virtual void free(void *block, size_t bytes, cudaStream_t stream) = 0;

    // The most that it has taken from the driver, or 0 if it doesn't say.
    virtual size_t peak_held_bytes()
    {
        return 0;
    }
};

// cudaMalloc, cudaMalloc@100 (from that many call sites), cudaMallocHost, cudaMallocAsync, CUB or
// RMM; with +sync after it, each free synchronises the stream. Each starts empty.
std::unique_ptr<Allocator> make_allocator(const std::string &name);

// Apart from the others, because RMM comes with its own version of CUB's headers.
std::unique_ptr<Allocator> make_rmm_pool();
