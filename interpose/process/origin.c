#include "interpose/process/origin.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#include "base/hash.h"
#include "base/macros.h"
#include "base/units.h"
#include "interpose/labels/compiled.h"
#include "interpose/labels/modules.h"
#include "interpose/labels/shapes.h"
#include "interpose/process/process.h"
#include "interpose/process/scopes.h"
#include "interpose/stacks/intern.h"
#include "interpose/stacks/python/frames.h"
#include "interpose/stacks/walk.h"
#include "pool/route.h"
#include "trace/record/recorder.h"

/* MEMPOOL_STACKS=auto keeps native frames for tensors from here. */
#define NATIVE_TENSOR_BYTES LABELLED_BYTES

enum { KNOWN_STACKS = 4096 };

/* A per-thread cache of stack ids, so that a repeated stack needs no lock. */
struct thread_cache {
    uint32_t epoch;
    bool has_walked;
    bool runs_backward;
    struct known_stack {
        uint64_t key;
        uint32_t id;
    } stacks[KNOWN_STACKS];
    struct walker walker;
};

/* The Python code for which other threads work. */
struct caller {
    _Alignas(uint64_t) uint32_t stack;
    uint32_t scope;
};

THREAD_LOCAL bool origin_expects_bytes;
THREAD_LOCAL unsigned origin_private_pools;

static THREAD_LOCAL struct thread_cache *this_cache;
static THREAD_LOCAL volatile bool is_busy; /* against re-entry by malloc or a signal handler */
static pthread_key_t cache_key;
static bool has_cache_key;
static _Atomic struct caller backward_caller, graph_caller;

static void drop_cache(void *cache)
{
    this_cache = NULL;
    munmap(cache, sizeof(struct thread_cache));
}

static void make_cache_key(void)
{
    has_cache_key = pthread_key_create(&cache_key, drop_cache) == 0;
}

/* Clears by mmap and not memset, so that only the pages in use take memory. */
static NOINLINE struct thread_cache *fresh_cache(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved_errno = errno;
    pthread_once(&once, make_cache_key);
    if (this_cache)
        drop_cache(this_cache);
    void *memory = mmap(NULL, sizeof(struct thread_cache), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED) {
        this_cache = memory;
        this_cache->epoch = stacks_epoch;
    }
    if (has_cache_key)
        pthread_setspecific(cache_key, this_cache);
    errno = saved_errno;
    return this_cache;
}

/* NULL if the thread is already here or the host out of memory. Otherwise `leave` must follow. */
static inline struct thread_cache *enter(void)
{
    if (UNLIKELY(is_busy))
        return NULL;
    is_busy = true;
    struct thread_cache *cache = this_cache;
    if (UNLIKELY(!cache || cache->epoch != stacks_epoch))
        cache = fresh_cache();
    is_busy = cache != NULL;
    return cache;
}

static inline void leave(void)
{
    is_busy = false;
}

struct origin_needs {
    bool trace, python, native;
};

static inline struct origin_needs needs_of(bool is_large)
{
    if (!recorder_is_on())
        return (struct origin_needs){0};
    enum stacks_mode mode = settings.stacks;
    return (struct origin_needs){
        .trace = true,
        .python = mode != STACKS_NATIVE && mode != STACKS_OFF,
        .native = mode == STACKS_NATIVE || mode == STACKS_ALL || (mode == STACKS_AUTO && is_large),
    };
}

/* The frames up to the interpreter give the owner. Only those beyond show that a backward pass is
 * running Python code, so unwind fully on a thread's first walk, and if it ever ran one. */
static inline enum walk_reach reach_of(const struct thread_cache *cache, struct origin_needs needs)
{
    bool may_be_backward = cache->runs_backward || !cache->has_walked;
    return needs.native || may_be_backward ? WALK_WHOLE : WALK_TO_PYTHON;
}

static NOINLINE uint32_t learn_stack(struct thread_cache *cache, uint64_t key,
                                     const struct walk_start *native_from,
                                     struct stack_parts *parts)
{
    if (native_from) {
        walk_list_frames(&cache->walker, native_from);
        parts->native = cache->walker.frames;
        parts->native_depth = cache->walker.depth;
    }
    parts->nn_module = parts->inner_frames ? modules_current() : 0;
    uint32_t id = intern_stack(key, parts);
    cache->stacks[key % KNOWN_STACKS] = (struct known_stack){key, id};
    return id;
}

/* `native_from` is NULL to leave native frames out; else `native_hash` is that of the walk. */
ALWAYS_INLINE uint32_t stack_of(struct thread_cache *cache, const struct walk_start *native_from,
                                uint64_t native_hash, uint64_t python_hash,
                                struct stack_parts parts)
{
    uint64_t key = hash_word(native_from ? native_hash : HASH_SEED,
                             (uint64_t)parts.outer_python << 16 | parts.node);
    if (parts.with_python)
        key += python_hash;
    const struct known_stack *known = &cache->stacks[key % KNOWN_STACKS];
    if (LIKELY(known->key == key))
        return known->id;
    struct stack_parts in_memory = parts; /* so that a hit keeps them in registers */
    return learn_stack(cache, key, native_from, &in_memory);
}

/* An uncached tensor is itself a driver call, but a new segment of PyTorch's cache isn't it. */
static inline uint8_t owner_of(struct attribution attribution, enum request_kind request)
{
    if (LIKELY(!origin_expects_bytes) || request == REQUEST_HOST ||
        (attribution.flags & FLAG_FRAMEWORK))
        return attribution.owner;
    origin_expects_bytes = false;
    return attribution.owner_of_bytes;
}

/* Without its cache, each of PyTorch's tensors is a driver call. */
static inline bool gets_label(struct origin origin, enum request_kind request,
                              uint64_t tensor_bytes)
{
    if (request == REQUEST_TENSOR)
        return tensor_bytes >= LABELLED_BYTES;
    return request == REQUEST_DRIVER && origin.owner == OWNER_TORCH &&
           !(origin.flags & FLAG_FRAMEWORK);
}

/* `tensor_bytes` is 0 for other requests, and `array_owner` for all but arrays. */
ALWAYS_INLINE struct origin find_origin(enum request_kind request, uint64_t tensor_bytes,
                                        uint8_t array_owner)
{
    struct thread_cache *cache = enter();
    if (UNLIKELY(!cache))
        return (struct origin){0};
    struct walk_start start;
    walk_start_here(&start);
    struct origin_needs needs =
        needs_of(request != REQUEST_TENSOR || tensor_bytes >= NATIVE_TENSOR_BYTES);
    struct walk walk = walk_or_recall(&cache->walker, &start, reach_of(cache, needs), request);
    cache->has_walked = true;
    cache->runs_backward |= (walk.attribution.flags & FLAG_BACKWARD) || walk.attribution.is_worker;

    struct origin origin = {.owner = owner_of(walk.attribution, request),
                            .flags = walk.attribution.flags};
    if (UNLIKELY(origin_private_pools) &&
        (request == REQUEST_TENSOR || (origin.flags & FLAG_FRAMEWORK)))
        origin.flags |= FLAG_CAPTURE;
    bool routes = request == REQUEST_DRIVER && route_needs_stacks(&settings);
    uint64_t python_hash =
        (needs.python || routes) && !walk.attribution.lacks_python ? python_stack_hash() : 0;
    if (routes)
        origin.stack_hash = (uint32_t)(hash_word(walk.hash, python_hash) >> 32) | 1;
    if (needs.trace) {
        struct caller caller = {0};
        if (walk.attribution.is_worker)
            caller = backward_caller;
        else if (UNLIKELY(array_owner == OWNER_TENSORFLOW) && !python_hash)
            caller = graph_caller;
        if (UNLIKELY(!python_hash && !caller.stack))
            needs = needs_of(true); /* or a small tensor would have no line at all */
        struct stack_parts parts = {.with_python = needs.python,
                                    .node = needs.python ? walk.attribution.node : 0,
                                    .outer_python = caller.stack,
                                    .is_backward = origin.flags & FLAG_BACKWARD,
                                    .inner_frames = compiled_frames};
        origin.stack = stack_of(cache, needs.native ? &start : NULL, walk.hash, python_hash, parts);
        origin.scope = scope_current();
        if (origin.scope == 0)
            origin.scope = caller.scope;
        if (!array_owner && origin.stack && gets_label(origin, request, tensor_bytes))
            origin.labels = labels_of_tensor(origin.stack, tensor_bytes, parts.is_backward,
                                             origin.owner != OWNER_TORCH);
    }
    leave();
    /* Field by field: a copy of the whole goes through the stack, and its wide loads stall. */
    return (struct origin){.stack = origin.stack,
                           .scope = origin.scope,
                           .stack_hash = origin.stack_hash,
                           .labels = {origin.labels.label, origin.labels.shape},
                           .owner = origin.owner,
                           .flags = origin.flags};
}

static NOINLINE struct origin origin_of(enum request_kind request, uint64_t tensor_bytes,
                                        uint8_t array_owner)
{
    return find_origin(request, tensor_bytes, array_owner);
}

/* Every pooled allocation comes here, so it has a copy without what only tensors need. */
struct origin origin_of_driver_call(void)
{
    return find_origin(REQUEST_DRIVER, 0, 0);
}

struct origin origin_of_host_call(void)
{
    roles_expect_host_calls();
    return origin_of(REQUEST_HOST, 0, 0);
}

/* A launch-bound step is all small tensors, so they have a copy without what they never need. */
struct origin origin_of_tensor(uint64_t size)
{
    return size < LABELLED_BYTES ? find_origin(REQUEST_TENSOR, 0, 0)
                                 : origin_of(REQUEST_TENSOR, size, 0);
}

struct origin origin_of_array(uint8_t owner, uint64_t size)
{
    struct origin origin = origin_of(REQUEST_TENSOR, size, owner);
    return (struct origin){.stack = origin.stack, .scope = origin.scope, .owner = owner};
}

/* A nested pass, as in activation checkpointing, stays attributed to the outer one's caller. */
void origin_note_backward(void)
{
    struct origin_needs needs = needs_of(false);
    struct thread_cache *cache = needs.trace ? enter() : NULL;
    if (!cache)
        return;
    struct walk_start start;
    walk_start_here(&start);
    if (!walk_or_recall(&cache->walker, &start, WALK_WHOLE, REQUEST_TENSOR).attribution.is_worker) {
        uint32_t stack = stack_of(cache, NULL, 0, python_stack_hash(),
                                  (struct stack_parts){.with_python = needs.python});
        backward_caller = (struct caller){stack, scope_current()};
    }
    leave();
}

uint32_t origin_begin_graph(void)
{
    struct thread_cache *cache = needs_of(false).python ? enter() : NULL;
    if (!cache)
        return 0;
    uint64_t hash = python_stack_hash();
    uint32_t stack =
        hash ? stack_of(cache, NULL, 0, hash, (struct stack_parts){.with_python = true}) : 0;
    if (stack)
        graph_caller = (struct caller){stack, scope_current()};
    leave();
    return stack;
}

void origin_end_graph(uint32_t stack)
{
    struct caller ours = {stack, scope_current()};
    atomic_compare_exchange_strong(&graph_caller, &ours, (struct caller){0});
}

void origin_abandon_walk(void)
{
    if (is_busy)
        stacks_abandon();
}

void origin_atfork_child(void)
{
    pc_cache_atfork_child();
    intern_atfork_child();
    scopes_atfork_child();
    backward_caller = graph_caller = (struct caller){0};
}
