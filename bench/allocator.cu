#include "bench/allocator.hpp"

#include <cub/util_allocator.cuh>

#include <cstdint>
#include <utility>

namespace
{

struct Plain : Allocator {
    void *allocate(size_t bytes, cudaStream_t) override
    {
        void *block;
        CHECK(cudaMalloc(&block, bytes));
        return block;
    }

    void free(void *block, size_t, cudaStream_t) override
    {
        CHECK(cudaFree(block));
    }
};

struct Pinned : Allocator {
    void *allocate(size_t bytes, cudaStream_t) override
    {
        void *block;
        CHECK(cudaMallocHost(&block, bytes));
        return block;
    }

    void free(void *block, size_t, cudaStream_t) override
    {
        CHECK(cudaFreeHost(block));
    }
};

// The device's default pool, told to keep its memory.
struct Async : Allocator {
    cudaMemPool_t pool;

    Async()
    {
        uint64_t keep_all = UINT64_MAX;
        uint64_t restart = 0;
        CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
        CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
        CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &restart));
    }

    ~Async() override
    {
        CHECK(cudaDeviceSynchronize());
        CHECK(cudaMemPoolTrimTo(pool, 0));
    }

    void *allocate(size_t bytes, cudaStream_t stream) override
    {
        void *block;
        CHECK(cudaMallocAsync(&block, bytes, stream));
        return block;
    }

    void free(void *block, size_t, cudaStream_t stream) override
    {
        CHECK(cudaFreeAsync(block, stream));
    }

    size_t peak_held_bytes() override
    {
        uint64_t bytes;
        CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &bytes));
        return bytes;
    }
};

// Waits in each free, as cudaFree does.
struct WithSync : Allocator {
    std::unique_ptr<Allocator> inner;

    explicit WithSync(std::unique_ptr<Allocator> inner) : inner(std::move(inner))
    {
    }

    void *allocate(size_t bytes, cudaStream_t stream) override
    {
        return inner->allocate(bytes, stream);
    }

    void free(void *block, size_t bytes, cudaStream_t stream) override
    {
        inner->free(block, bytes, stream);
        CHECK(cudaStreamSynchronize(stream));
    }

    size_t peak_held_bytes() override
    {
        return inner->peak_held_bytes();
    }
};

// cudaMalloc from each of many call sites in turn, so that the shim has as many stacks to know.
template <size_t SITE> __attribute__((noinline)) void *allocate_at_site(size_t bytes)
{
    void *block;
    CHECK(cudaMalloc(&block, bytes));
    asm volatile("" ::"r"(SITE)); // or the compiler would merge the sites
    return block;
}

template <size_t... SITES> struct ManySites : Plain {
    void *allocate(size_t bytes, cudaStream_t) override
    {
        static void *(*const sites[])(size_t) = {allocate_at_site<SITES>...};
        static thread_local size_t turn;
        return sites[turn++ % sizeof...(SITES)](bytes);
    }
};

template <size_t... SITES> std::unique_ptr<Allocator> from_sites(std::index_sequence<SITES...>)
{
    return std::make_unique<ManySites<SITES...>>();
}

// Powers of two, and no cap on the cache. With its defaults, CUB keeps nothing above 2 MiB.
struct Cub : Allocator {
    static constexpr unsigned BIN_GROWTH = 2;
    static constexpr unsigned SMALLEST_BIN = 9; // 512 bytes, the driver's own alignment
    cub::CachingDeviceAllocator cache{BIN_GROWTH, SMALLEST_BIN};

    void *allocate(size_t bytes, cudaStream_t stream) override
    {
        void *block;
        CHECK(cache.DeviceAllocate(0, &block, bytes, stream));
        return block;
    }

    void free(void *block, size_t, cudaStream_t) override
    {
        CHECK(cache.DeviceFree(0, block));
    }

    size_t peak_held_bytes() override
    {
        return cache.cached_bytes[0].live + cache.cached_bytes[0].free;
    }
};

} // namespace

std::unique_ptr<Allocator> make_allocator(const std::string &name)
{
    if (name == "cudaMalloc")
        return std::make_unique<Plain>();
    if (name == "cudaMallocHost")
        return std::make_unique<Pinned>();
    if (name == "cudaMallocAsync")
        return std::make_unique<Async>();
    if (name == "cudaMalloc@100")
        return from_sites(std::make_index_sequence<100>());
    if (size_t suffix = name.rfind("+sync"); suffix != std::string::npos)
        return std::make_unique<WithSync>(make_allocator(name.substr(0, suffix)));
    if (name == "CUB")
        return std::make_unique<Cub>();
    if (name == "RMM")
        return make_rmm_pool();
    std::fprintf(stderr, "%s is not an allocator\n", name.c_str());
    std::exit(EXIT_FAILURE);
}
