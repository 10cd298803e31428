// PyTorch's CUDA allocator under its real names, with C functions to drive it as PyTorch does.
// Its own cache is one driver allocation a tensor.
#include <cuda.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#define EXPORT __attribute__((visibility("default"), noinline))

namespace c10
{
struct Device {
    int8_t type, index;
};

struct DataPtr {
    void *data;
    std::unique_ptr<void, void (*)(void *)> context;
    Device device;
};

EXPORT void reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, Device)
{
}

namespace cuda
{
struct CUDAStream {
    Device device;
    int64_t id;
    EXPORT CUstream stream() const;
};

CUstream CUDAStream::stream() const
{
    return reinterpret_cast<CUstream>(id);
}

static thread_local CUDAStream current_stream{{1, 0}, 0};

EXPORT CUDAStream getCurrentCUDAStream(int8_t)
{
    return current_stream;
}

EXPORT int8_t device_count_ensure_non_zero()
{
    return cuInit(0) == CUDA_SUCCESS;
}

namespace CUDACachingAllocator
{
using PoolId = std::pair<unsigned long long, unsigned long long>;
using Stats = std::array<int64_t, 122>;

struct Handle {
    ptrdiff_t offset;
    std::string text;
};

static void free_own(void *address)
{
    cuMemFree(reinterpret_cast<CUdeviceptr>(address));
}

namespace Native
{
struct NativeCachingAllocator {
    virtual ~NativeCachingAllocator() = default;
    virtual DataPtr allocate(size_t size)
    {
        CUdeviceptr address;
        if (cuMemAlloc(&address, size) != CUDA_SUCCESS)
            throw std::bad_alloc();
        own_tensors++;
        void *data = reinterpret_cast<void *>(address);
        return {data, {data, free_own}, {1, 0}};
    }
    virtual void recordStream(const DataPtr &, CUDAStream)
    {
        calls += 1;
    }
    virtual void beginAllocateToPool(int8_t, PoolId, std::function<bool(CUstream)> filter)
    {
        calls += filter(nullptr);
    }
    virtual void endAllocateToPool(int8_t, PoolId)
    {
        calls += 2;
    }
    virtual void emptyCache(PoolId)
    {
        calls += 3;
    }
    virtual Stats getDeviceStats(int8_t)
    {
        return {own_tensors};
    }
    virtual void resetPeakStats(int8_t)
    {
        calls += 4;
    }
    virtual void resetAccumulatedStats(int8_t)
    {
        calls += 5;
    }
    virtual void setMemoryFraction(double, int8_t)
    {
        calls += 6;
    }
    virtual Handle shareIpcHandle(void *)
    {
        throw std::invalid_argument("invalid device pointer");
    }
    virtual int memcpyAsync(void *, int, const void *, int, size_t, CUstream, bool)
    {
        return 0;
    }

    int64_t own_tensors = 0;
    int calls = 0; // keeps the methods apart for a linker that folds equal code
};

struct Other : NativeCachingAllocator {
    DataPtr allocate(size_t) override
    {
        throw std::bad_alloc();
    }
};
} // namespace Native

__attribute__((visibility("default"))) Native::NativeCachingAllocator *allocator;
} // namespace CUDACachingAllocator
} // namespace cuda
} // namespace c10

using c10::cuda::CUDACachingAllocator::allocator;
using namespace c10::cuda::CUDACachingAllocator::Native;

template <typename Call> static bool succeeds(Call call)
{
    try {
        call();
        return true;
    } catch (const std::exception &) {
        return false;
    }
}

extern "C" {
EXPORT int cudaFree(void *)
{
    static CUcontext context;
    if (!context)
        cuDevicePrimaryCtxRetain(&context, 0);
    return cuCtxSetCurrent(context);
}

EXPORT int cudaMemcpyPeerAsync(void *, int, const void *, int, size_t, CUstream)
{
    return 1;
}

EXPORT void start(bool is_native)
{
    allocator = is_native ? new NativeCachingAllocator : new Other;
    c10::cuda::device_count_ensure_non_zero();
}

// NULL if the allocator threw.
EXPORT c10::DataPtr *make(size_t size)
{
    c10::DataPtr *tensor = nullptr;
    succeeds([&] { tensor = new c10::DataPtr(allocator->allocate(size)); });
    return tensor;
}

EXPORT void drop(c10::DataPtr *tensor)
{
    delete tensor;
}

EXPORT void set_stream(int64_t stream)
{
    c10::cuda::current_stream.id = stream;
}

EXPORT void record_stream(c10::DataPtr *tensor, int64_t stream)
{
    allocator->recordStream(*tensor, {{1, 0}, stream});
}

EXPORT void set_pool(bool open)
{
    if (open)
        allocator->beginAllocateToPool(0, {1, 0}, [](CUstream) { return true; });
    else
        allocator->endAllocateToPool(0, {1, 0});
}

EXPORT void empty_cache()
{
    allocator->emptyCache({0, 0});
}

EXPORT int64_t statistic(int index)
{
    return allocator->getDeviceStats(0)[index];
}

EXPORT void reset_stats()
{
    allocator->resetPeakStats(0);
    allocator->resetAccumulatedStats(0);
}

EXPORT void halve_fraction()
{
    allocator->setMemoryFraction(0.5, 0);
}

EXPORT bool share(c10::DataPtr *tensor)
{
    return succeeds([&] { allocator->shareIpcHandle(tensor->data); });
}

EXPORT bool copies_as_peer(int from_device, bool are_peers)
{
    return allocator->memcpyAsync(nullptr, 0, nullptr, from_device, 0, nullptr, are_peers);
}
}
