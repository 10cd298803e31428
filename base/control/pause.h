/* What a process tells of a pause or a resume: over its control socket to the command, or through
 * its API to itself. Keeps no state; any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/units.h"

#define PAUSE_DEFAULT_TIMEOUT_NS (30 * NS_PER_S)

enum pause_state {
    PAUSE_RUNNING,
    PAUSE_HELD,   /* submissions are held back, and nothing has moved yet */
    PAUSE_ASLEEP, /* the arena is on the host, and comes back at its next use */
    PAUSE_PAUSED,
    PAUSE_STATES
};

extern const char *const pause_state_words[PAUSE_STATES];

/* Why a request was refused, or left memory on the GPU. */
enum pause_reason {
    REASON_NONE,
    REASON_BUSY,
    REASON_CAPTURE,
    REASON_NO_EVENTS,
    REASON_HOST_MEMORY,
    REASON_GPU_FULL,
    REASON_ROOM_UNKNOWN,
    REASON_DRIVER_ERROR,
    REASON_KEEP_CONTEXT,
    REASON_NO_CHECKPOINT,
    REASON_SHARED,
    REASON_RDMA,
    REASON_NCCL,
    REASON_MANAGED,
    REASON_SWAP,
    REASON_PROFILER,
    PAUSE_REASONS
};

extern const char *const pause_reason_words[PAUSE_REASONS];

struct pause_problem {
    uint32_t reason;
    int32_t status;                         /* REASON_DRIVER_ERROR: the CUresult */
    uint64_t needed_bytes, available_bytes; /* of the host, or of the GPU that is full */
};

/* Bytes are summed over the process's GPUs. */
struct pause_outcome {
    uint32_t state; /* afterwards */
    struct pause_problem problem;
    uint64_t moved_bytes; /* on the host now; after a resume, what came back */
    uint64_t cache_bytes; /* released, and not kept */
    uint64_t left_bytes;  /* on the GPU */
    uint64_t host_spare_bytes;
};

/* Whether a pause left no more on the GPU than it was asked to. */
static inline bool pause_is_complete(const struct pause_outcome *outcome)
{
    return outcome->problem.reason == REASON_NONE || outcome->problem.reason == REASON_KEEP_CONTEXT;
}

/* Whether the host has room for none of it. Such a pause is undone. */
static inline bool pause_is_futile(const struct pause_outcome *outcome)
{
    return outcome->problem.reason == REASON_HOST_MEMORY && outcome->moved_bytes == 0;
}

struct pause_text {
    char text[200];
};

/* A clause in lower case, about "it", the process. */
struct pause_text pause_explain(const struct pause_problem *problem);

/* How long to hold submissions back in attempt 1, 2, 3... to drain the device. Most are short, for
 * ranks that were stopped at different collectives, and some ever longer, for long queues. */
uint64_t pause_attempt_ns(uint64_t attempt);

/* Between two attempts, the program runs for this long. */
#define PAUSE_RETRY_NS (20 * NS_PER_MS)
