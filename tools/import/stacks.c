#include "tools/import/stacks.h"

#include <fnmatch.h>
#include <string.h>

#include "base/hash.h"
#include "base/macros.h"

enum interned { FRAME, TRACEBACK, FUNCTION, STACK, JOINED, SCOPE };

/* A snapshot has no thread ids. Python's threads are told apart by their outermost function. */
enum { AUTOGRAD_TID = 1 };

/* The innermost C++ frame that matches a row decides. */
static const struct native_rule {
    const char *name; /* an fnmatch pattern */
    enum owner owner;
    const char *stand_in; /* a function of NATIVE_FILE */
} native_rules[] = {
    {"at::cuda::*Workspace*", OWNER_BLAS, NULL},
    {"at::cuda::getCurrentCUDABlasHandle*", OWNER_BLAS, NULL},
    {"*at::cuda::blas::*", OWNER_BLAS, NULL},
    {"at::native::run_conv_plan*", OWNER_DNN, NULL},
    {"at::native::generate_and_filter_plans*", OWNER_DNN, CUDNN_SEARCH_FUNCTION},
    {"*at::native::algorithm_search*", OWNER_DNN, CUDNN_SEARCH_FUNCTION},
    {"at::autocast::cached_cast*", OWNER_TORCH, AUTOCAST_FUNCTION},
};

struct snapshot_frame {
    struct python_frame at;
    const struct native_rule *rule;
    uint32_t node;      /* the function that stands for its autograd node, or 0 */
    bool may_be_python; /* going by its file's name */
    bool is_cpp, is_library, in_engine, in_torch, starts_backward;
};

struct traceback {
    uint32_t stack; /* 0 if it has no frames to show */
    uint32_t tid;
    uint32_t backward_depth; /* of the frame of autograd's backward() or grad(), plus one; or 0 */
    uint8_t owner;
    bool is_empty, in_backward;
};

void stacks_clear(struct snapshot_stacks *stacks)
{
    free(stacks->frames.items);
    free(stacks->tracebacks.items);
    addr_map_clear(&stacks->ids);
}

/* The id's slot, which is 0 if the hash is new. Good until the next call. */
static uint32_t *id_of(struct snapshot_stacks *stacks, enum interned kind, uint64_t hash)
{
    return must(addr_map_put(&stacks->ids, hash_word(hash, kind) >> 1));
}

static uint32_t checked(struct snapshot_stacks *stacks, uint32_t id)
{
    stacks->is_full |= !id;
    return id;
}

/* A few bytes of a pickle can join two long names, or two deep stacks, in a new way. */
static bool has_room(struct snapshot_stacks *stacks, size_t bytes)
{
    stacks->is_full |= (stacks->defined_bytes += bytes) > MAX_DEFINED_BYTES;
    return !stacks->is_full;
}

static uint32_t function_of(struct snapshot_stacks *stacks, const char *file, const char *name)
{
    uint32_t *id = id_of(stacks, FUNCTION, hash_text(hash_text(HASH_SEED, file), name));
    if (!*id && has_room(stacks, strlen(file) + strlen(name)))
        *id = checked(stacks, catalog_add_function(stacks->catalog, file, name));
    return *id;
}

uint32_t stacks_scope(struct snapshot_stacks *stacks, const char *name)
{
    uint32_t *id = id_of(stacks, SCOPE, hash_text(HASH_SEED, name));
    return *id ? *id : (*id = checked(stacks, catalog_add_scope(stacks->catalog, name, 0)));
}

static uint32_t stack_of(struct snapshot_stacks *stacks, const struct python_frame *frames,
                         size_t depth)
{
    if (depth == 0)
        return 0;
    uint32_t *id =
        id_of(stacks, STACK, hash_bytes(HASH_SEED, (const char *)frames, depth * sizeof *frames));
    if (!*id && has_room(stacks, depth * sizeof *frames)) {
        uint32_t python = checked(stacks, catalog_add_python(stacks->catalog, frames, depth));
        *id = checked(stacks, catalog_add_stack(stacks->catalog, python, 0));
    }
    return *id;
}

static bool matches(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

/* Of torch::autograd::[generated::]NAME::apply. */
static uint32_t node_of(struct snapshot_stacks *stacks, const char *name)
{
    const char *method = strstr(name, "::apply(");
    if (!method || !matches("torch::autograd::*", name))
        return 0;
    const char *start = (const char *)memrchr(name, ':', method - name) + 1;
    char *node = must(strndup(start, method - start));
    uint32_t function = function_of(stacks, AUTOGRAD_FILE, node);
    free(node);
    return function;
}

static struct snapshot_frame classify(struct snapshot_stacks *stacks, const char *file,
                                      const char *name, uint32_t line)
{
    struct snapshot_frame frame = {
        .at = {function_of(stacks, file, name), line},
        .node = node_of(stacks, name),
        .may_be_python = matches("*.py", file) || matches("In \\[*]", file) ||
                         strcmp(name, "<module>") == 0 ||
                         (*file == '<' && !matches("<@(artificial|invalid|unknown)>", file)),
        .is_cpp = strstr(name, "::") || strcmp(file, "??") == 0,
        .is_library = strstr(name, "at::") || strstr(name, "c10::") || strstr(name, "torch::") ||
                      strcmp(name, "??") == 0,
        .in_engine = matches("torch::autograd::Engine::evaluate_function*", name),
        .in_torch = strstr(file, "/torch/"),
        .starts_backward =
            matches("*/torch/autograd/__init__.py", file) && matches("@(backward|grad)", name),
    };
    for (size_t i = 0; i < COUNT_OF(native_rules) && !frame.rule; i++)
        frame.rule = matches(native_rules[i].name, name) ? &native_rules[i] : NULL;
    stacks->has_torch_frames |= frame.in_torch;
    return frame;
}

uint32_t stacks_frame(struct snapshot_stacks *stacks, const char *file, const char *name,
                      uint32_t line)
{
    uint64_t hash = hash_word(hash_text(hash_text(HASH_SEED, file), name), line);
    if (!*id_of(stacks, FRAME, hash)) {
        struct snapshot_frame frame = classify(stacks, file, name, line);
        *ARRAY_PUSH(&stacks->frames) = frame;
        *id_of(stacks, FRAME, hash) = stacks->frames.count;
    }
    return *id_of(stacks, FRAME, hash);
}

/* What the C++ frames inside the innermost Python frame say. Returns the frame to show for them,
 * whose function is 0 if there is none. */
static struct python_frame read_native(struct snapshot_stacks *stacks, const uint32_t *ids,
                                       size_t count, struct traceback *traceback)
{
    for (size_t i = 0; i < count; i++) {
        const struct snapshot_frame *frame = &stacks->frames.items[ids[i] - 1];
        if (frame->may_be_python || frame->node)
            return (struct python_frame){frame->node, 0};
        if (frame->rule && traceback->owner == OWNER_TORCH)
            traceback->owner = frame->rule->owner;
        if (frame->rule && frame->rule->stand_in)
            return (struct python_frame){function_of(stacks, NATIVE_FILE, frame->rule->stand_in),
                                         0};
    }
    return (struct python_frame){0};
}

static struct traceback read_traceback(struct snapshot_stacks *stacks, const uint32_t *ids,
                                       size_t count)
{
    struct traceback traceback = {.owner = OWNER_TORCH, .is_empty = count == 0};
    bool has_cpp = false, has_python = false;
    for (size_t i = 0; i < count; i++) {
        const struct snapshot_frame *frame = &stacks->frames.items[ids[i] - 1];
        has_cpp |= frame->is_cpp;
        has_python |= frame->may_be_python;
        traceback.in_backward |= frame->in_engine;
    }
    struct python_frame shown[CATALOG_MAX_FRAMES] = {read_native(stacks, ids, count, &traceback)};
    size_t depth = shown[0].function != 0;
    const struct snapshot_frame *outermost = NULL;
    for (size_t i = 0; i < count && depth < CATALOG_MAX_FRAMES; i++) {
        const struct snapshot_frame *frame = &stacks->frames.items[ids[i] - 1];
        bool is_programs_cpp = !has_python && !traceback.in_backward && !frame->is_library;
        if (has_cpp && !frame->may_be_python && !is_programs_cpp)
            continue;
        shown[depth++] = (outermost = frame)->at;
        if (frame->starts_backward)
            traceback.backward_depth = depth;
    }
    /* Only autograd's thread enters Python at a function of PyTorch's. */
    traceback.in_backward |= !has_cpp && outermost && outermost->in_torch;
    traceback.stack = stack_of(stacks, shown, depth);
    traceback.tid =
        AUTOGRAD_TID + (outermost && !traceback.in_backward ? outermost->at.function : 0);
    return traceback;
}

uint32_t stacks_traceback(struct snapshot_stacks *stacks, const uint32_t *frames, size_t count)
{
    uint64_t hash = hash_bytes(HASH_SEED, (const char *)frames, count * sizeof *frames);
    uint32_t id = *id_of(stacks, TRACEBACK, hash);
    if (id)
        return id;
    struct traceback traceback = read_traceback(stacks, frames, count);
    *ARRAY_PUSH(&stacks->tracebacks) = traceback;
    return *id_of(stacks, TRACEBACK, hash) = stacks->tracebacks.count;
}

/* Autograd's thread has no Python frames of the backward() call that it works for. That call shows
 * in the history when it allocates the loss's gradient. */
static uint32_t backward_stack(struct snapshot_stacks *stacks, uint32_t own_stack, uint32_t call)
{
    uint64_t key = hash_word(hash_word(HASH_SEED, own_stack), call);
    uint32_t id = *id_of(stacks, JOINED, key);
    if (id)
        return id;
    struct python_frame frames[CATALOG_MAX_FRAMES];
    const struct python_part *part = stack_python(stacks->catalog, own_stack);
    size_t depth = 0;
    for (; depth < part->depth; depth++)
        frames[depth] = part->frames[depth];
    if (call) {
        const struct traceback *caller = &stacks->tracebacks.items[call - 1];
        part = stack_python(stacks->catalog, caller->stack);
        for (size_t i = caller->backward_depth - 1; i < part->depth && depth < COUNT_OF(frames);
             i++)
            frames[depth++] = part->frames[i];
    }
    if (depth == 0)
        frames[depth++] = (struct python_frame){function_of(stacks, AUTOGRAD_FILE, "backward"), 0};
    id = stack_of(stacks, frames, depth);
    return *id_of(stacks, JOINED, key) = id;
}

void stacks_describe(struct snapshot_stacks *stacks, struct thread_state *state, uint32_t id,
                     struct event *event)
{
    const struct traceback *traceback = id ? &stacks->tracebacks.items[id - 1] : NULL;
    event->tid = state->tid;
    event->owner = OWNER_TORCH;
    if (!traceback || (traceback->is_empty && !stacks->has_torch_frames))
        return;
    event->tid = traceback->tid;
    if (event->kind == EVENT_TENSOR_FREE)
        return;
    if (traceback->backward_depth && !traceback->in_backward)
        state->backward_call = id;
    else if (state->backward_call &&
             stacks->tracebacks.items[state->backward_call - 1].tid == traceback->tid)
        state->backward_call = 0;
    state->tid = traceback->tid;
    event->stack = traceback->stack;
    if (!(event->flags & FLAG_FRAMEWORK))
        event->owner = traceback->owner;
    if (traceback->in_backward || traceback->is_empty) {
        event->flags |= FLAG_BACKWARD;
        event->stack = backward_stack(stacks, traceback->stack, state->backward_call);
    }
}
