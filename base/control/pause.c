#include "base/control/pause.h"

#include <stdio.h>

#define SHORTEST_ATTEMPT_NS (250 * NS_PER_MS)

const char *const pause_state_words[PAUSE_STATES] = {"running", "held", "asleep", "paused"};

/* X(reason, word, text). */
#define REASONS(X)                                                                                 \
    X(NONE, "none", "")                                                                            \
    X(BUSY, "busy",                                                                                \
      "its work on the GPU didn't finish in time; a kernel may be endless, or waiting for a rank " \
      "that wasn't named")                                                                         \
    X(CAPTURE, "capture", "it is capturing a CUDA graph")                                          \
    X(NO_EVENTS, "old_driver",                                                                     \
      "before CUDA 12.5, a driver can't tell that work has finished unless the program has "       \
      "synchronised")                                                                              \
    X(HOST_MEMORY, "host_memory", "the host or its cgroup has too little memory")                  \
    X(GPU_FULL, "gpu_full", "the GPU is too full")                                                 \
    X(ROOM_UNKNOWN, "room_unknown",                                                                \
      "nvidia-smi is missing or doesn't tell the free memory, which a safe restore must know")     \
    X(DRIVER_ERROR, "driver_error", "the driver failed")                                           \
    X(KEEP_CONTEXT, "keep_context", "the context was to be kept")                                  \
    X(NO_CHECKPOINT, "no_checkpoint",                                                              \
      "this driver can't checkpoint (it takes 570 or later, on x86-64)")                           \
    X(SHARED, "shared", "it has shared memory with another process or API")                        \
    X(RDMA, "rdma", "a network or storage device may be using its GPU memory")                     \
    X(NCCL, "nccl", "it uses NCCL, with which the driver's checkpoint can hang")                   \
    X(MANAGED, "managed", "it has used managed memory, which the driver can't checkpoint")         \
    X(SWAP, "swap", "memory under MEMPOOL_SWAP can't be paused")                                   \
    X(PROFILER, "profiler", "the driver can't checkpoint under a profiler")

#define WORD(reason, word, text) [REASON_##reason] = (word),
#define TEXT(reason, word, text) [REASON_##reason] = (text),

const char *const pause_reason_words[PAUSE_REASONS] = {REASONS(WORD)};
static const char *const texts[PAUSE_REASONS] = {REASONS(TEXT)};

struct pause_text pause_explain(const struct pause_problem *problem)
{
    struct pause_text out;
    const char *text = texts[problem->reason];
    if (problem->needed_bytes > problem->available_bytes)
        snprintf(out.text, sizeof out.text, "%s (%s needed, %s available)", text,
                 format_size(problem->needed_bytes).text,
                 format_size(problem->available_bytes).text);
    else if (problem->reason == REASON_DRIVER_ERROR)
        snprintf(out.text, sizeof out.text, "%s with CUDA error %d", text, problem->status);
    else
        snprintf(out.text, sizeof out.text, "%s", text);
    return out;
}

/* 1, 2, 1, 4, 1, 2, 1, 8...: each length gets the same share of the time. */
uint64_t pause_attempt_ns(uint64_t attempt)
{
    return SHORTEST_ATTEMPT_NS << __builtin_ctzll(attempt);
}
