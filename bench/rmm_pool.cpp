#include "bench/allocator.hpp"

#include <rmm/aligned.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

namespace
{

// Starts empty and grows, like the others: none of them is told the job's size.
struct RmmPool : Allocator {
    rmm::mr::pool_memory_resource pool{rmm::mr::cuda_memory_resource{}, 0};

    void *allocate(size_t bytes, cudaStream_t stream) override
    {
        return pool.allocate(cuda::stream_ref{stream}, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
    }

    void free(void *block, size_t bytes, cudaStream_t stream) override
    {
        pool.deallocate(cuda::stream_ref{stream}, block, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
    }

    size_t peak_held_bytes() override
    {
        return pool.pool_size();
    }
};

} // namespace

std::unique_ptr<Allocator> make_rmm_pool()
{
    return std::make_unique<RmmPool>();
}
