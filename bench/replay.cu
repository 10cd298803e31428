// Replays recorded allocations on the GPU. Each line of stdin is a job:
//
//     ALLOCATOR PASSES KERNELS FILE
//
// FILE has a line for each call: a slot, and the bytes to allocate into it, or 0 to free it. Each
// new block is written by KERNELS short kernels. Each job starts with an empty allocator, and gets
// one line of JSON.
#include "bench/allocator.hpp"

#include <algorithm>
#include <fstream>
#include <iostream>
#include <vector>

struct Call {
    size_t slot, bytes;
};

struct Block {
    void *address;
    size_t bytes;
};

static std::vector<Call> read_calls(const std::string &path)
{
    std::vector<Call> calls;
    std::ifstream file(path);
    for (Call call; file >> call.slot >> call.bytes;)
        calls.push_back(call);
    if (!file.eof() || calls.empty()) {
        std::fprintf(stderr, "can't read %s\n", path.c_str());
        std::exit(EXIT_FAILURE);
    }
    return calls;
}

__global__ void touch(char *block)
{
    *block = 1;
}

static double seconds_for(Allocator &allocator, const std::vector<Call> &calls, int kernels,
                          cudaStream_t stream)
{
    std::vector<Block> blocks(calls.size());
    double start = now_seconds();
    for (Call call : calls) {
        Block &block = blocks[call.slot];
        if (!call.bytes) {
            allocator.free(block.address, block.bytes, stream);
            continue;
        }
        block = {allocator.allocate(call.bytes, stream), call.bytes};
        for (int kernel = 0; kernel < kernels; kernel++)
            touch<<<1, 1, 0, stream>>>(static_cast<char *>(block.address));
    }
    CHECK(cudaStreamSynchronize(stream));
    return now_seconds() - start;
}

int main()
{
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    std::string name, path;
    for (int passes, kernels;
         std::getline(std::cin >> name >> passes >> kernels >> std::ws, path);) {
        std::vector<Call> calls = read_calls(path);
        auto allocator = make_allocator(name);
        if (kernels)
            CHECK(cudaFuncSetCacheConfig(touch, cudaFuncCachePreferNone)); // loads it
        std::printf("{\"ms\": [");
        for (int pass = 0; pass < passes; pass++)
            std::printf("%s%.3f", pass ? ", " : "",
                        1e3 * seconds_for(*allocator, calls, kernels, stream));
        std::printf("], \"held_bytes\": %zu}\n", allocator->peak_held_bytes());
        std::fflush(stdout);
    }
}
