/* Work on the device: streams, the queue that orders their operations, and capture. An operation
 * that is ready and takes no time runs in the call that submits it; one thread, started on first
 * need, runs the rest. Call with the lock held. */
#pragma once

#include "tests/simgpu/sim.h"

struct CUstream_st {
    struct object object;
    unsigned flags;
    uint64_t id;
    uint64_t last_number; /* of its newest operation */
    uint64_t busy_pass;
    struct capture *capture;
    CUstream next_capturing;
};

enum operation_kind {
    OP_MARK,
    OP_FILL, /* `bytes` at `to`, with the low `width` bytes of `value` */
    OP_COPY,
    OP_THROUGH, /* a copy whose two addresses are read from `to` when it runs */
    OP_SPIN,    /* until the word at `from` is not zero */
    OP_HOST,    /* calls `function` without the lock */
    OP_FREE,    /* the allocation at `to` */
};

struct operation {
    enum operation_kind kind;
    uint64_t to, from, bytes, delay_ns;
    uint32_t value, width;
    bool is_kernel; /* faults on memory that its context can't reach */
    bool to_pageable, from_pageable;
    void *staged; /* owned copy of a pageable source */
    CUhostFn function;
    void *user;

    uint64_t after_number; /* an operation elsewhere that must finish first */
    bool joins_context;    /* waits for all earlier work in the context */
    bool fences_context;   /* all later work in the context waits for it */

    /* The queue's own. */
    CUcontext ctx;
    CUstream stream;
    uint64_t number, due_ns;
    struct operation *next;
};

/* Queues a copy of `operation` and returns its number. `stream` is NULL for context-wide ones. */
uint64_t queue_submit(CUcontext ctx, CUstream stream, const struct operation *operation);
bool queue_is_finished(uint64_t number);
bool queue_is_empty(void);

/* These drop the lock while they wait. */
void queue_wait(uint64_t number);
void queue_wait_context(CUcontext ctx);
/* For the work submitted so far by every context that reaches `owner`, or by all for NULL. */
void queue_wait_users(CUcontext owner);

/* Drops the context's unfinished work. */
void queue_abandon(CUcontext ctx);

CUstream stream_create(CUcontext ctx, unsigned flags);

/* Turns the special handles into the current context's streams, and checks the others. */
CUresult stream_resolve(CUstream *stream);

/* Queues the operation on a resolved stream, or adds it to the graph that is being captured. */
CUresult stream_submit(CUstream stream, const struct operation *operation);

/* Waits for a resolved stream. */
CUresult stream_wait(CUstream stream);

/* Each of these fails, and invalidates the captures concerned, if a capture forbids: */
CUresult capture_check_unsafe_call(void);         /* an allocation or free by this thread */
CUresult capture_check_context(CUcontext ctx);    /* a wait for the whole context */
CUresult capture_check_legacy_use(CUcontext ctx); /* work on its legacy stream */
CUresult capture_check_stream(CUstream stream);   /* a wait for this stream */

CUresult capture_append(struct capture *capture, const struct operation *operation);
void capture_reserve(struct capture *capture, uint64_t bytes);
uint64_t capture_id(const struct capture *capture);

/* Makes `stream` part of the capture with this id, if that is still going on. */
void capture_join(CUstream stream, uint64_t id);

/* For a stream that is going away. Ends the capture if it began there. */
void capture_leave(CUstream stream);
