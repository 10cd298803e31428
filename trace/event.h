/* An event: the fixed-size record that the shim fills, the writer formats, the reader returns and
 * the ledger applies. Lines with strings are not events; see trace/catalog.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum event_kind {
    /* Held memory, from or back to the driver. `size` is what it takes on the device. For VIA_POOL
     * and VIA_GRAPH, `addr` is 0 and `size` is the change in the reserved bytes. */
    EVENT_ACQUIRE,
    EVENT_RELEASE,
    /* Live memory: the program's own allocations and frees. */
    EVENT_ALLOC,
    EVENT_FREE,
    /* Tensors, which a framework suballocates from its blocks. `block` is its reserved bytes. */
    EVENT_TENSOR_ALLOC,
    EVENT_TENSOR_FREE,
    /* A request of `size` bytes failed, with `block` bytes free on the device. */
    EVENT_OOM,
    /* `addr` is the context's handle and `size` what making it took from the device. */
    EVENT_CONTEXT,
    EVENT_CONTEXT_END,
    /* The driver took `size` bytes in the context `addr` for its own use, or gave them back.
     * Despite the trace's name, that is any use that `via` names, not only code. A release has the
     * stack, scope and owner of the call that took them. */
    EVENT_CODE,
    EVENT_CODE_FREE,
    /* NVML says that this process uses `size` bytes (0 if unknown); the device has `block` free. */
    EVENT_USAGE,
    /* Memory that is counted elsewhere was mapped at `addr`, or unmapped: by cuMemMap (VIA_VMM),
     * cuIpcOpenMemHandle (VIA_IPC) or a graph's allocation node (VIA_GRAPH). In no total. */
    EVENT_MAP,
    EVENT_UNMAP,
    /* The program marked the end of a step. */
    EVENT_STEP,
    /* CUPTI saw an allocation that we didn't. */
    EVENT_MISSED,
    /* Swapping evicted the `size` bytes at `addr` to the host, or fetched them. In no total. */
    EVENT_SWAP_OUT,
    EVENT_SWAP_IN,
    /* For `replay --swap`. A launch, copy or memset is one EVENT_ACCESS for each large block that
     * it uses (`addr`), then an EVENT_WORK (`addr` is its kernel or call), after `wait_ns` on the
     * host. An EVENT_TIMED says that it took `dur_ns` on the device. */
    EVENT_ACCESS,
    EVENT_WORK,
    EVENT_TIMED,
    /* Swapping measured PCIe: a page of `size` bytes takes `dur_ns` to copy, and `wait_ns` to map
     * if it is on the host. */
    EVENT_LINK,
    /* Before an EVENT_OOM of the same thread: another process under the shim, with pid `addr` (0 if
     * it is in another pid namespace), holds `size` bytes of the device. Of those, `block` are
     * cache that it was asked for and couldn't release. */
    EVENT_NEIGHBOUR,
    /* Of the pinned block at `addr`, of `block` bytes, PyTorch wanted only `size`. In no
     * total. */
    EVENT_ROUNDED,
    /* A pause, or MEMPOOL_SLEEP_AFTER, freed `size` bytes of the device and left `block`; or they
     * came back, after `wait_ns` without them. In no total. */
    EVENT_PAUSE,
    EVENT_SLEEP,
    EVENT_RESUME,
    EVENT_KINDS
};

enum memory_kind { MEMORY_DEVICE, MEMORY_PINNED, MEMORY_MANAGED, MEMORY_HOST, MEMORY_KINDS };

/* The family of CUDA calls. A live or held block is identified by its memory kind and `addr`; for
 * VIA_VMM and VIA_ARRAY, `addr` is a handle, so there `via` is part of the key. */
enum via {
    VIA_MALLOC, /* cuMemAlloc, cuMemHostAlloc, cuMemAllocManaged, malloc */
    VIA_POOL,   /* cuMemAllocAsync, cuMemAllocFromPoolAsync */
    VIA_VMM,    /* cuMemCreate, cuMemMap */
    VIA_ARRAY,
    VIA_REGISTER, /* cuMemHostRegister */
    VIA_IPC,
    VIA_GRAPH,
    /* The driver's own memory. There VIA_GRAPH is instantiated graphs, VIA_POOL is what it keeps of
     * destroyed objects for reuse, and VIA_MALLOC is of unknown use. */
    VIA_CONTEXT,
    VIA_MODULE,
    VIA_LOCAL, /* kernels' local memory: the per-thread stacks */
    VIA_STREAM,
    VIA_EVENT,
    VIA_REMAINDER, /* NVML's figure for the process, less all that the trace knows of */
    VIAS
};

enum owner {
    OWNER_PROGRAM,
    OWNER_TORCH,
    OWNER_CUPY,
    OWNER_JAX,
    OWNER_DNN,
    OWNER_BLAS,
    OWNER_NCCL,
    OWNER_FFT,
    OWNER_ONEDNN,
    OWNER_TENSORFLOW,
    OWNER_RMM,
    OWNER_ONNXRUNTIME,
    OWNER_GGML,
    OWNERS
};

/* The frameworks other than PyTorch whose tensors, or arrays, can be traced. */
static inline bool owner_has_arrays(unsigned owner)
{
    return owner == OWNER_CUPY || owner == OWNER_JAX || owner == OWNER_TENSORFLOW;
}

/* Whose cache a tensor or segment of this owner is in. Libraries' workspaces are PyTorch's. */
static inline enum owner owner_framework(unsigned owner)
{
    return owner_has_arrays(owner) ? (enum owner)owner : OWNER_TORCH;
}

/* Whether what is in the owner's cache is unknown, except in blocks that have FLAG_SEGMENT. */
static inline bool owner_hides_tensors(unsigned owner)
{
    return owner_has_arrays(owner) || owner == OWNER_RMM || owner == OWNER_ONNXRUNTIME ||
           owner == OWNER_GGML;
}

enum event_flag {
    FLAG_HIT = 1 << 0,       /* alloc, acquire, release: made without the driver */
    FLAG_FRAMEWORK = 1 << 1, /* alloc, oom: asked for by a framework's caching allocator */
    FLAG_CAPTURE = 1 << 2,   /* in a private pool: a CUDA graph's, or a torch.cuda.MemPool */
    FLAG_TENSOR = 1 << 3,    /* oom: the framework gave up on a tensor */
    FLAG_LIMIT = 1 << 4,     /* oom: MEMPOOL_LIMIT refused it, not the driver */
    FLAG_BACKWARD = 1 << 5,  /* made by the backward pass */
    FLAG_DEMAND = 1 << 6,    /* swap: the program was blocked for the whole copy */
    FLAG_SEGMENT = 1 << 7,   /* alloc, oom: for a cache whose arrays are traced; not PyTorch's */
};

#define NO_DEVICE (-1) /* pinned and host memory */
#define MAX_DEVICES 64 /* in one process */

/* The largest size that a trace holds: tools that read numbers as doubles keep it exact. A failed
 * request for more is written as this. */
#define MAX_EVENT_BYTES (UINT64_C(1) << 53)

#define MAX_ROUNDING_BYTES (UINT32_C(1) << 21) /* PyTorch splits off a rest of over 1 MiB */

struct event {
    uint64_t t_ns; /* when the call ended: clock_now_ns() in the shim, since the start in a trace */
    uint64_t addr;
    uint64_t size;
    uint64_t block;   /* alloc: its size after rounding; other kinds as above */
    uint64_t stream;  /* 0 if unknown */
    uint64_t dur_ns;  /* the whole call */
    uint64_t wait_ns; /* the part of it spent waiting for the device */
    uint32_t tid;
    uint32_t stack;    /* 0 if none */
    uint32_t scope;    /* 0 if none */
    uint32_t label;    /* a large tensor's nn.Module, dtype and shape; 0 if none */
    uint32_t shape;    /* where `label` has sizes that vary: a label with this tensor's own */
    uint32_t rounding; /* tensor_alloc: the part of `size` that wasn't asked for, where known */
    int16_t device;
    uint8_t kind;   /* enum event_kind */
    uint8_t memory; /* enum memory_kind */
    uint8_t via;    /* enum via */
    uint8_t owner;  /* enum owner */
    uint8_t flags;  /* enum event_flag */
};

/* Whether a caching allocator asked for a segment: on failure it empties its cache and retries. */
static inline bool event_fills_cache(const struct event *event)
{
    return (event->flags & (FLAG_FRAMEWORK | FLAG_TENSOR)) == FLAG_FRAMEWORK;
}
