/* The tensors of one run, in order, for `fit` to replay at other sizes. Each belongs to a slot: the
 * same allocation in every step, and in another run of the same program. Call from the main thread.
 */
#pragma once

#include "tools/runs/run.h"
#include "trace/categories/makers.h"

enum {
    MOST_TENSORS = 1 << 22, /* about what a trace holds before it turns to summaries */
    MOST_DIMENSIONS = 6,    /* a shape with more is left out */
};

enum { MOST_SEMAPHORE_BYTES = 8 * KIB }; /* that come with a staging buffer */

struct recorded_extent {
    uint64_t bytes;
    uint32_t dimensions; /* 0 if the shape is unknown */
    int64_t sizes[MOST_DIMENSIONS];
};

struct recorded_slot {
    uint64_t call;  /* a hash of the stack, which is the same in every run */
    uint32_t visit; /* how often the step had come to that call before, as in earlier layers */
    uint32_t place; /* among the visit's allocations: scratch space comes last, and only at times */
    uint8_t maker;  /* enum maker */
    uint8_t power;  /* its bytes go with this power of the batch; growth.h sets it */
    bool is_optional; /* cuDNN's workspace: if it doesn't fit, cuDNN takes another algorithm */
    bool is_staging;  /* as for a tensor */
    float stretch;    /* the part by which its tensors were larger, per sample, in the other run */
    struct recorded_extent least, most;
};

struct tensor {
    uint64_t bytes; /* as asked for, where the trace says so */
    uint32_t slot;
    bool is_staging; /* the scratch space of a reduction, such as sum(), across thread blocks */
    uint32_t site, tid, label; /* private */
};

struct operation {
    uint32_t tensor : 31;
    uint32_t is_free : 1;
};

struct recording {
    ARRAY_OF(struct tensor) tensors;
    ARRAY_OF(struct operation) operations;
    ARRAY_OF(struct recorded_slot) slots;
    struct addr_map slot_ids; /* by call, visit and place: the index plus one */
    uint64_t reserved_bytes;  /* the most that PyTorch's allocator had */
    uint64_t outside_bytes;   /* the most that the process had beside that */
    bool has_exact_sizes; /* else a large tensor's may be up to 1 MiB too high, as in old traces */
    bool has_segments;    /* the allocator is PyTorch's own, without expandable segments */
    const char *flaw;     /* why it can't be used, and what to record instead; or NULL */
};

/* Reads the device and process of the run that used most. False after one line on stderr; clear
 * the recording either way. It points into the run. */
bool recording_read(struct recording *recording, const struct run *run);
void recording_clear(struct recording *recording);

/* Its slot for the same allocation as another recording's; NULL if it has none. */
const struct recorded_slot *recording_slot(const struct recording *recording,
                                           const struct recorded_slot *like);
