/* One device's allocations and frees, in order and in memory, so that they can be replayed many
 * times. Read from a trace or from `op,id,bytes` CSV. */
#pragma once

#include <stdio.h>

#include "pool/route.h"
#include "tools/alloc.h"
#include "tools/runs/reading.h"

#define DEFAULT_DEVICE_BYTES (80 * GIB) /* where the input doesn't say */

enum op_kind {
    OP_MALLOC,    /* cuMemAlloc or a tensor: pool/route.h says where it goes */
    OP_DRIVER,    /* cuMemCreate, an array, or made during a capture: never pooled */
    OP_LIVE_ONLY, /* cuMemAllocAsync: adds to live bytes; OP_HELD_ONLY reserves its memory */
    OP_HELD_ONLY, /* no block: the driver took or gave back `size` bytes for its own pools */
};

struct replay_op {
    uint64_t size;
    uint64_t t_ns;
    uint32_t slot; /* a small index that identifies the block while it is live */
    uint32_t stack;
    uint8_t kind;      /* enum op_kind */
    uint8_t requester; /* enum requester */
    bool is_free;
};

struct sequence {
    ARRAY_OF(struct replay_op) requests;
    uint32_t slot_count;     /* the most blocks live at once */
    uint64_t capacity_bytes; /* of the device */

    /* Private. */
    struct addr_map live; /* of size_t: each block's index in `requests`, by lifetime_key */
    ARRAY_OF(uint32_t) free_slots;
};

typedef ARRAY_OF(struct sequence) sequence_list;

/* Appends one sequence. False after one line on stderr. */
bool sequences_from_csv(sequence_list *sequences, FILE *file, const char *name);

/* Reads the whole trace into an empty list, indexed by device. With `tensors`, PyTorch's tensors
 * replace its segments. A summary stretch becomes the frees and allocations that lead to the next
 * snapshot. */
void sequences_from_trace(sequence_list *sequences, struct reading *reading, bool tensors);

void sequences_clear(sequence_list *sequences);
