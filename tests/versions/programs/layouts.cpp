// Compiles only if the shim's idea of PyTorch's types is right, and then uses the allocator as a
// C++ program does: built without -fPIC, it has a copy relocation of `allocator`.
#include <c10/core/ScalarType.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdio>
#include <cstring>

#include "interpose/frameworks/abi/torch.h"

namespace caching = c10::cuda::CUDACachingAllocator;
using Stats = decltype(caching::getDeviceStats(0));
using Stat = decltype(Stats::allocation)::value_type;

#define GAP_IF_CHOSEN(first, last, signature, gap) (first) <= MINOR &&MINOR <= (last) ? (gap):
constexpr size_t gap_bytes = TORCH_RELEASES(GAP_IF_CHOSEN) SIZE_MAX;

#define FIGURE(member, figure) \
    static_assert(offsetof(Stats, member) == TORCH_FIGURE_OFFSET(figure, gap_bytes))
FIGURE(allocation, ALLOCATED_COUNT);
FIGURE(segment, SEGMENT_COUNT);
FIGURE(active, ACTIVE_COUNT);
FIGURE(inactive_split, INACTIVE_COUNT);
FIGURE(allocated_bytes, ALLOCATED_BYTES);
FIGURE(reserved_bytes, RESERVED_BYTES);
FIGURE(active_bytes, ACTIVE_BYTES);
FIGURE(inactive_split_bytes, INACTIVE_BYTES);
FIGURE(requested_bytes, REQUESTED_BYTES);

static_assert(sizeof(Stats::allocation) == sizeof(torch_stat[SIZE_GROUPS]));
static_assert(offsetof(Stat, current) == offsetof(torch_stat, current) &&
              offsetof(Stat, peak) == offsetof(torch_stat, peak) &&
              offsetof(Stat, allocated) == offsetof(torch_stat, added) &&
              offsetof(Stat, freed) == offsetof(torch_stat, removed));
static_assert(sizeof(c10::DataPtr) == sizeof(torch_data_ptr));
static_assert(sizeof(c10::cuda::CUDAStream) == sizeof(torch_stream) &&
              std::is_trivially_copyable_v<c10::cuda::CUDAStream>);
static_assert(sizeof(c10::Device) == 2 && int(c10::DeviceType::CUDA) == TORCH_DEVICE_CUDA);
static_assert(offsetof(caching::ShareableHandle, offset) ==
                  offsetof(torch_shareable_handle, offset) &&
              offsetof(caching::ShareableHandle, handle) ==
                  offsetof(torch_shareable_handle, string));
static_assert(int(c10::ScalarType::Byte) == TORCH_SCALAR_BYTE);

#define RETURNS(type, call) static_assert(std::is_same_v<decltype(caching::get()->call), type>)
RETURNS(c10::DataPtr, allocate(0));
RETURNS(void, recordStream({}, c10::cuda::getDefaultCUDAStream()));
RETURNS(void, emptyCache());
RETURNS(void, resetPeakStats(0));
RETURNS(void, resetAccumulatedStats(0));
RETURNS(void, setMemoryFraction(1, 0));
RETURNS(void, beginAllocateToPool(0, {}, {}));
RETURNS(void, endAllocateToPool(0, {}));
RETURNS(cudaError_t, memcpyAsync(nullptr, 0, nullptr, 0, 0, nullptr, false));
RETURNS(caching::ShareableHandle, shareIpcHandle(nullptr));

template <typename Ours, typename Theirs> static Ours as(const Theirs &theirs)
{
    Ours ours;
    std::memcpy(&ours, static_cast<const void *>(&theirs), sizeof ours);
    return ours;
}

// The members of these are private, so their order is checked on values.
static bool members_are_in_order(const c10::DataPtr &tensor)
{
    auto pointer = as<torch_data_ptr>(tensor);
    c10::cuda::CUDAStream side = c10::cuda::CUDAStream::unpack3(7, 0, c10::DeviceType::CUDA);
    auto stream = as<torch_stream>(side);
    return pointer.data == tensor.get() && pointer.deleter == tensor.get_deleter() &&
           pointer.context == tensor.get_context() && tensor.device() == side.device() &&
           stream.id == side.id() && stream.device.type == TORCH_DEVICE_CUDA &&
           c10::cuda::getDefaultCUDAStream().id() == TORCH_DEFAULT_STREAM_ID;
}

int main()
{
    caching::init(c10::cuda::device_count_ensure_non_zero());
    c10::DataPtr small = caching::get()->allocate(TORCH_SMALL_TENSOR_BYTES);
    c10::DataPtr large = caching::get()->allocate(TORCH_SMALL_TENSOR_BYTES + 1);
    Stats stats = caching::getDeviceStats(0);
    std::printf("%ld %ld %ld\n", stats.requested_bytes[SMALL_SIZES].current,
                stats.requested_bytes[LARGE_SIZES].current, stats.segment[ALL_SIZES].current);
    return !members_are_in_order(small);
}
