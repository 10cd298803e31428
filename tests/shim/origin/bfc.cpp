/* Stands in for XLA's plugin: an allocator with the names that the shim hooks, over one block. */
#include <cuda.h>

#include <mutex>
#include <thread>
#include <vector>

#ifndef SIZE_METHOD
#define SIZE_METHOD AllocatedSize
#endif

#define EXPORT extern "C" __attribute__((visibility("default")))

static size_t array_bytes = 1 << 20;

EXPORT void set_array_bytes(int bytes)
{
    array_bytes = bytes;
}

namespace tsl
{
struct AllocationAttributes {
};

class BFCAllocator
{
  public:
    static constexpr size_t SLOT_BYTES = 1 << 20, SLOTS = 16;
    virtual void *AllocateRaw(size_t alignment, size_t size, const AllocationAttributes &);
    virtual void DeallocateRaw(void *addr);
    virtual size_t SIZE_METHOD(const void *addr) const;

  private:
    std::mutex lock;
    CUdeviceptr region = 0;
    std::vector<void *> slots;
};

__attribute__((noinline)) void *BFCAllocator::AllocateRaw(size_t, size_t size,
                                                          const AllocationAttributes &)
{
    std::lock_guard<std::mutex> held(lock);
    if (!region && cuMemAlloc(&region, SLOTS * SLOT_BYTES) == CUDA_SUCCESS)
        for (size_t i = 0; i < SLOTS; i++)
            slots.push_back(reinterpret_cast<void *>(region + i * SLOT_BYTES));
    if (size == 0 || size > SLOT_BYTES || slots.empty())
        return nullptr;
    void *addr = slots.back();
    slots.pop_back();
    return addr;
}

__attribute__((noinline)) void BFCAllocator::DeallocateRaw(void *addr)
{
    std::lock_guard<std::mutex> held(lock);
    slots.push_back(addr);
}

size_t BFCAllocator::SIZE_METHOD(const void *) const
{
    return array_bytes;
}
} // namespace tsl

static tsl::BFCAllocator the_allocator;
static tsl::BFCAllocator *volatile allocator = &the_allocator;

/* A `direct` call is one that a compiler has devirtualised, so that no hook sees it. */
EXPORT void *allocate(size_t size, bool direct)
{
    return direct ? allocator->tsl::BFCAllocator::AllocateRaw(0, size, {})
                  : allocator->AllocateRaw(0, size, {});
}

EXPORT void deallocate(void *addr, bool direct)
{
    direct ? allocator->tsl::BFCAllocator::DeallocateRaw(addr) : allocator->DeallocateRaw(addr);
}

EXPORT void churn(int thread_count, int pairs)
{
    std::vector<std::thread> threads;
    for (int i = 0; i < thread_count; i++)
        threads.emplace_back([=] {
            for (int pair = 0; pair < pairs; pair++)
                deallocate(allocate(1, false), false);
        });
    for (std::thread &thread : threads)
        thread.join();
}
