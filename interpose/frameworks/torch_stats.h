/* What torch.cuda.memory_stats() should say of the tensors on the arena. Under the shim's lock. */
#pragma once

#include <stdint.h>

/* c10::CachingAllocator::Stat. */
struct torch_stat {
    int64_t current, peak, added, removed;
};

enum size_group { ALL_SIZES, SMALL_SIZES, LARGE_SIZES, SIZE_GROUPS };

/* How c10::CachingDeviceAllocator::DeviceStats begins. */
enum torch_figure {
    ALLOCATED_COUNT,
    SEGMENT_COUNT,
    ACTIVE_COUNT,
    INACTIVE_COUNT,
    ALLOCATED_BYTES,
    RESERVED_BYTES,
    ACTIVE_BYTES,
    INACTIVE_BYTES,
    REQUESTED_BYTES,
    TORCH_FIGURES
};

struct torch_stats {
    union {
        struct torch_stat of[TORCH_FIGURES][SIZE_GROUPS];
        struct torch_stat all[TORCH_FIGURES * SIZE_GROUPS];
    };
};

/* Counts a tensor that was made (`sign` is 1) or dropped (-1), and returns the device's figures. */
const struct torch_stats *torch_stats_count(int device, uint64_t size, int sign);

/* Adds ours to the figures of PyTorch's own cache. Peaks add too, so they may be too high. */
void torch_stats_add_to(int device, struct torch_stats *theirs);

void torch_stats_reset_peaks(int device);
void torch_stats_reset_sums(int device);
