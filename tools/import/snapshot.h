/* A snapshot from torch.cuda.memory._dump_snapshot(), as checked structs: each device's segments
 * when it was taken, and the latest part of the history that led there. One thread at a time. */
#pragma once

#include "tools/import/stacks.h"
#include "trace/read/input.h"

enum action {
    ACTION_ALLOC,
    ACTION_FREE_REQUESTED, /* memory_allocated() falls here */
    ACTION_FREE_COMPLETED, /* other streams are done with the block */
    ACTION_SEGMENT_ALLOC,
    ACTION_SEGMENT_FREE,
    ACTION_SEGMENT_MAP, /* a range of an expandable segment */
    ACTION_SEGMENT_UNMAP,
    ACTION_OOM,
    ACTIONS
};

struct history_entry {
    uint64_t unix_us; /* 0 before PyTorch 2.2 */
    uint64_t addr;    /* ACTION_OOM: the device's free bytes */
    uint64_t size;    /* a tensor's is as requested, before rounding */
    uint64_t stream;
    uint32_t traceback, scope; /* or 0 */
    uint8_t action;
    bool in_private_pool; /* only newer releases say */
};

/* A segment, a mapped range of an expandable one, or an allocated block. */
struct final_range {
    uint64_t addr, size, requested_bytes, stream;
    uint32_t traceback;
    bool is_expandable, in_private_pool;
};

struct device_snapshot {
    ARRAY_OF(struct history_entry) history;
    ARRAY_OF(struct final_range) segments, blocks;
};

enum { ROUNDING_INTERVALS = 16 }; /* one for each power of two, from 1 MiB */

/* The allocator's settings, or their defaults where the snapshot has none. */
struct allocator_settings {
    uint64_t max_split_bytes;
    uint64_t divisions[ROUNDING_INTERVALS]; /* roundup_power2_divisions */
};

/* Pinned memory, which newer releases record on request, follows the devices. */
enum { PINNED_INDEX = MAX_DEVICES, ALLOCATORS };

struct snapshot {
    struct device_snapshot devices[ALLOCATORS];
    struct allocator_settings settings;
    struct snapshot_stacks stacks;
};

/* Functions and stacks go into `catalog`. Clear the snapshot even after an error. */
bool snapshot_read(struct snapshot *snapshot, struct input *input, struct catalog *catalog,
                   struct read_error *error);
void snapshot_clear(struct snapshot *snapshot);
