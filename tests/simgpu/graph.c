/* Stream capture and graphs. A graph is a list: it runs its operations in the order of capture. */
#include <stdlib.h>

#include "tests/simgpu/memory.h"
#include "tests/simgpu/queue.h"

struct CUgraph_st {
    struct object object;
    struct operation *first, *last;
    uint64_t reserved_bytes; /* for its captured allocations */
};

struct CUgraphExec_st {
    struct object object;
    CUgraph graph;
    CUdevice device;
};

struct capture {
    uint64_t id;
    CUgraph graph;
    CUstream origin;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
};

static CUstream capturing; /* every stream that is part of a capture */
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

#define FOR_CAPTURING(stream) \
    for (CUstream stream = capturing; (stream); (stream) = (stream)->next_capturing)

static CUresult invalidate(struct capture *capture)
{
    capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static bool forbids_this_thread(const struct capture *capture)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe_call(void)
{
    CUresult status = CUDA_SUCCESS;
    FOR_CAPTURING(stream)
    if (forbids_this_thread(stream->capture))
        status = invalidate(stream->capture);
    return status;
}

CUresult capture_check_context(CUcontext ctx)
{
    CUresult status = CUDA_SUCCESS;
    FOR_CAPTURING(stream)
    if (stream->object.ctx == ctx)
        status = invalidate(stream->capture);
    return status;
}

CUresult capture_check_legacy_use(CUcontext ctx)
{
    CUresult status = CUDA_SUCCESS;
    FOR_CAPTURING(stream)
    {
        if (stream->object.ctx == ctx && !(stream->flags & CU_STREAM_NON_BLOCKING)) {
            invalidate(stream->capture);
            status = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        }
    }
    return status;
}

CUresult capture_check_stream(CUstream stream)
{
    return stream->capture ? invalidate(stream->capture) : CUDA_SUCCESS;
}

static void append(CUgraph graph, const struct operation *operation)
{
    struct operation *node = zalloc(sizeof *node);
    *node = *operation;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->last = node;
}

CUresult capture_append(struct capture *capture, const struct operation *operation)
{
    if (capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    append(capture->graph, operation);
    return CUDA_SUCCESS;
}

void capture_reserve(struct capture *capture, uint64_t bytes)
{
    capture->graph->reserved_bytes += bytes;
}

uint64_t capture_id(const struct capture *capture)
{
    return capture->id;
}

static void attach(CUstream stream, struct capture *capture)
{
    stream->capture = capture;
    stream->next_capturing = capturing;
    capturing = stream;
    stream->object.ctx->captures++;
}

void capture_join(CUstream stream, uint64_t id)
{
    FOR_CAPTURING(other)
    if (other->capture->id == id && !stream->capture)
        attach(stream, other->capture);
}

void capture_leave(CUstream stream)
{
    struct capture *capture = stream->capture;
    bool ends = capture && capture->origin == stream;
    for (CUstream *link = &capturing, other; capture && (other = *link);) {
        if (other == stream || (ends && other->capture == capture)) {
            *link = other->next_capturing;
            other->capture = NULL;
            other->object.ctx->captures--;
        } else {
            link = &other->next_capturing;
        }
    }
    if (ends) {
        object_drop(capture->graph);
        free(capture);
    }
}

static void finish_graph(void *object)
{
    for (struct operation *node = ((CUgraph)object)->first, *next; node; node = next) {
        next = node->next;
        free(node);
    }
}

/* Into a new graph if `graph` is NULL. */
static CUresult begin_capture(CUstream stream, CUgraph graph, CUstreamCaptureMode mode)
{
    static uint64_t last_id;
    TRY(stream_resolve(&stream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (stream == stream->object.ctx->legacy_stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;

    graph = graph ? graph : object_create(GRAPH, sizeof *graph, NULL, finish_graph);
    object_hold(graph);
    struct capture *capture = zalloc(sizeof *capture);
    *capture = (struct capture){++last_id, graph, stream, mode, pthread_self(), false};
    attach(stream, capture);
    return CUDA_SUCCESS;
}

API(cuStreamBeginCapture_v2, 10010, CUstream stream, CUstreamCaptureMode mode)
{
    ENTER();
    return begin_capture(stream, NULL, mode);
}
VARIANT(cuStreamBeginCapture_v2_ptsz, 10010, cuStreamBeginCapture_v2, (OWN(stream), mode),
        CUstream stream, CUstreamCaptureMode mode)
VARIANT(cuStreamBeginCapture, 10000, cuStreamBeginCapture_v2,
        (stream, CU_STREAM_CAPTURE_MODE_RELAXED), CUstream stream)
VARIANT(cuStreamBeginCapture_ptsz, 10000, cuStreamBeginCapture, (OWN(stream)), CUstream stream)

API(cuStreamBeginCaptureToGraph, 12030, CUstream stream, CUgraph graph, const CUgraphNode *nodes,
    const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode)
{
    ENTER();
    TRY(object_check(graph, GRAPH));
    return begin_capture(stream, graph, mode);
}
VARIANT(cuStreamBeginCaptureToGraph_ptsz, 12030, cuStreamBeginCaptureToGraph,
        (OWN(stream), graph, nodes, edges, count, mode), CUstream stream, CUgraph graph,
        const CUgraphNode *nodes, const CUgraphEdgeData *edges, size_t count,
        CUstreamCaptureMode mode)

API(cuStreamEndCapture, 10000, CUstream stream, CUgraph *out)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (!stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    struct capture capture = *stream->capture;
    if (capture.origin != stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture.thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;

    if (capture.invalidated && object_check(capture.graph, GRAPH) == CUDA_SUCCESS)
        object_destroy(capture.graph);
    capture_leave(stream);
    if (out)
        *out = capture.invalidated ? NULL : capture.graph;
    return capture.invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}
VARIANT(cuStreamEndCapture_ptsz, 10000, cuStreamEndCapture, (OWN(stream), out), CUstream stream,
        CUgraph *out)

API(cuStreamIsCapturing, 10000, CUstream stream, CUstreamCaptureStatus *out)
{
    ENTER();
    TRY(stream_resolve(&stream));
    REQUIRE(out);
    *out = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
           : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}
VARIANT(cuStreamIsCapturing_ptsz, 10000, cuStreamIsCapturing, (OWN(stream), out), CUstream stream,
        CUstreamCaptureStatus *out)

API(cuThreadExchangeStreamCaptureMode, 10010, CUstreamCaptureMode *mode)
{
    ENTER();
    REQUIRE(mode);
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

API(cuGraphCreate, 10000, CUgraph *out, unsigned flags)
{
    ENTER();
    REQUIRE(out && flags == 0);
    *out = object_create(GRAPH, sizeof **out, NULL, finish_graph);
    return CUDA_SUCCESS;
}

API(cuGraphAddMemsetNode, 10000, CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
    size_t count, const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext ctx)
{
    ENTER();
    REQUIRE(out && object_check(graph, GRAPH) == CUDA_SUCCESS && fill && fill->height == 1 && ctx);
    struct operation op = {.kind = OP_FILL,
                           .to = fill->dst,
                           .bytes = fill->width * fill->elementSize,
                           .value = fill->value,
                           .width = fill->elementSize};
    REQUIRE(memory_is_usable(NULL, ctx->device, op.to, op.bytes));
    append(graph, &op);
    *out = (CUgraphNode)graph->last;
    return CUDA_SUCCESS;
}

API(cuGraphDestroy, 10000, CUgraph graph)
{
    ENTER();
    REQUIRE(object_check(graph, GRAPH) == CUDA_SUCCESS);
    object_destroy(graph);
    return CUDA_SUCCESS;
}

static void finish_exec(void *object)
{
    CUgraphExec exec = object;
    device_refund(exec->device, config.module_bytes);
    object_drop(exec->graph);
}

API(cuGraphInstantiateWithFlags, 11040, CUgraphExec *out, CUgraph graph, unsigned long long flags)
{
    ENTER();
    USE_CURRENT_CONTEXT();
    REQUIRE(out && object_check(graph, GRAPH) == CUDA_SUCCESS);
    for (const struct operation *op = graph->first; op && !graph->reserved_bytes; op = op->next)
        REQUIRE(op->kind != OP_FILL || op->is_kernel ||
                memory_is_usable(NULL, ctx->device, op->to, op->bytes));
    TRY(device_charge(ctx->device, config.module_bytes));
    *out = object_create(GRAPH_EXEC, sizeof **out, ctx, finish_exec);
    (*out)->graph = graph;
    (*out)->device = ctx->device;
    object_hold(graph);
    return CUDA_SUCCESS;
}
VARIANT(cuGraphInstantiateWithParams, 12000, cuGraphInstantiateWithFlags, (out, graph, 0),
        CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
VARIANT(cuGraphInstantiateWithParams_ptsz, 12000, cuGraphInstantiateWithFlags, (out, graph, 0),
        CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)

API(cuGraphExecDestroy, 10000, CUgraphExec exec)
{
    ENTER();
    REQUIRE(object_check(exec, GRAPH_EXEC) == CUDA_SUCCESS);
    object_destroy(exec);
    return CUDA_SUCCESS;
}

static CUresult upload(CUgraphExec exec, CUstream *stream)
{
    TRY(stream_resolve(stream));
    REQUIRE(object_check(exec, GRAPH_EXEC) == CUDA_SUCCESS);
    return graph_memory_reserve(exec->device, exec->graph->reserved_bytes);
}

API(cuGraphUpload, 11010, CUgraphExec exec, CUstream stream)
{
    ENTER();
    return upload(exec, &stream);
}
VARIANT(cuGraphUpload_ptsz, 11010, cuGraphUpload, (exec, OWN(stream)), CUgraphExec exec,
        CUstream stream)

API(cuGraphLaunch, 10000, CUgraphExec exec, CUstream stream)
{
    ENTER();
    TRY(upload(exec, &stream));
    for (const struct operation *node = exec->graph->first; node; node = node->next)
        TRY(stream_submit(stream, node));
    return CUDA_SUCCESS;
}
VARIANT(cuGraphLaunch_ptsz, 10000, cuGraphLaunch, (exec, OWN(stream)), CUgraphExec exec,
        CUstream stream)
