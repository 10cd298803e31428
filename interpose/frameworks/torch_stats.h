/* Counts the tensors on the arena for torch.cuda.memory_stats(), since PyTorch's own statistics
 * cover only its cache. Call under the shim's lock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "interpose/frameworks/abi/torch.h"

struct torch_stats {
    union {
        struct torch_stat of[TORCH_FIGURES][SIZE_GROUPS];
        struct torch_stat all[TORCH_FIGURES * SIZE_GROUPS];
    };
};

/* Counts a tensor that was allocated (`sign` is 1) or freed (-1), and returns the device's figures.
 */
const struct torch_stats *torch_stats_count(int device, uint64_t size, int sign);

/* Adds ours to a DeviceStats of PyTorch's own cache. Peaks add too, so they may be too high.
 * `gap_bytes` is the release's, from TORCH_RELEASES. False, with nothing changed, if what lies at
 * the figures' offsets are not statistics. */
bool torch_stats_add_to(int device, void *device_stats, size_t gap_bytes);

void torch_stats_reset_peaks(int device);
void torch_stats_reset_sums(int device);
