// Finds the median of fresh keys with Thrust, again and again. Each round allocates a vector, and
// the sort allocates its scratch space, so much of the time goes to cudaMalloc and cudaFree.
//
//     build/examples/sort
//     LD_PRELOAD=build/libmempool.so build/examples/sort
#include <thrust/device_vector.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <vector>

constexpr uint32_t ROUNDS = 101;

// Keys that look random, and are the same in every run.
struct Scramble {
    uint32_t seed;

    __host__ __device__ uint32_t operator()(size_t index) const
    {
        uint64_t mixed = (index + (uint64_t{seed} << 32)) * 0x9e3779b97f4a7c15;
        return (mixed ^ mixed >> 29) * 0x9e3779b97f4a7c15 >> 32;
    }
};

static uint32_t median_key(size_t count, uint32_t seed)
{
    thrust::device_vector<uint32_t> keys(count);
    thrust::tabulate(keys.begin(), keys.end(), Scramble{seed});
    thrust::sort(keys.begin(), keys.end());
    return keys[count / 2];
}

int main()
{
    using Clock = std::chrono::steady_clock;
    std::printf("%10s %16s %12s\n", "keys", "sum of medians", "us a round");
    for (size_t count : {10'000, 100'000, 1'000'000, 20'000'000}) {
        size_t sum = 0;
        std::vector<std::chrono::duration<double, std::micro>> times;
        for (uint32_t round = 0; round < ROUNDS; round++) {
            auto start = Clock::now();
            sum += median_key(count, round);
            times.push_back(Clock::now() - start);
        }
        std::sort(times.begin(), times.end());
        std::printf("%10zu %16zu %12.1f\n", count, sum, times[ROUNDS / 2].count());
    }
}
