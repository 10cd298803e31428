/* A second process on the same GPU, which makes the driver calls that a case asks of it. */
#pragma once

#include <sys/types.h>

#include "tests/shim/conformance/support/case.h"

enum peer_call {
    PEER_ALLOC,     /* `size`; gives `addr`, after enough churn for any pool to take it */
    PEER_TRY_ALLOC, /* `size`, in one call that may fail */
    PEER_FREE,      /* `addr` */
    PEER_FILL,      /* `size` bytes at `addr` with `word` */
    PEER_READ,      /* `addr`; gives `word` */
    PEER_EXPORT,    /* `addr`; gives `handle` */
    PEER_OPEN,      /* `handle`; gives `addr` */
    PEER_CLOSE,     /* `addr` */
    PEER_RESET,
};

struct peer_message {
    enum peer_call call;
    CUresult status;
    CUdeviceptr addr;
    uint64_t size;
    uint32_t word;
    CUipcMemHandle handle;
};

struct peer {
    pid_t pid;
    int socket;
};

/* With `same_preload` false, it runs without the shim. */
struct peer peer_start(bool same_preload);
struct peer_message peer_exchange(struct peer peer, struct peer_message message);
void peer_stop(struct peer peer);
void peer_kill(struct peer peer);

#define PEER_TRY(peer, ...) peer_exchange(peer, (struct peer_message){.call = __VA_ARGS__})

/* The same, expecting success. */
#define PEER(peer, ...)                                            \
    ({                                                             \
        struct peer_message answer_ = PEER_TRY(peer, __VA_ARGS__); \
        OK(answer_.status);                                        \
        answer_;                                                   \
    })

/* A block from a call stack that has freed many before. */
CUdeviceptr churned_block(size_t size);
