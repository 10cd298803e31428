/* Each hook is on a small function that one of PyTorch's libraries calls in another, or through its
 * own PLT, and passes the call on unchanged. */
#include "interpose/frameworks/torch_labels.h"

#include "base/hash.h"
#include "interpose/frameworks/abi/torch_python.h"
#include "interpose/frameworks/torch.h"
#include "interpose/labels/backward.h"
#include "interpose/labels/dynamo.h"
#include "interpose/labels/labels.h"
#include "interpose/labels/modules.h"
#include "interpose/process/process.h"
#include "interpose/stacks/pc_cache.h"
#include "interpose/stacks/python/api.h"
#include "interpose/stacks/python/frames.h"

EXPORT const void *tracing_state(void) __asm__(TORCH_TRACING_STATE);
EXPORT void set_grad_mode(bool enabled) __asm__(TORCH_SET_GRAD_MODE);
EXPORT uint64_t next_sequence_number(void) __asm__(TORCH_NEXT_SEQUENCE_NUMBER);
EXPORT void run_node(void *engine, void *task, void *node, void *inputs,
                     const void *queue) __asm__(TORCH_RUN_NODE);

/* The other two are set first. */
static atomic_bool are_on;
static uint64_t (*thread_id)(void);
static size_t node_fields_offset;

/* Most calls of tracing_state are from operators. The first calls of modules show which return
 * addresses are theirs, and from then on the others are passed over. */
enum { ENOUGH_MODULE_CALLS = 256 };
static _Atomic uint64_t module_callers; /* a bit for each, by hash */
static atomic_uint module_calls;

static NOINLINE void note_tracing_state(uint64_t caller_bit)
{
    if (modules_note_call() && module_calls < ENOUGH_MODULE_CALLS) {
        module_callers |= caller_bit;
        module_calls++;
    }
    dynamo_note_backend();
}

/* Module._call_impl begins by asking whether the JIT is tracing. So does reading a tensor's shape.
 */
const void *tracing_state(void)
{
    uint64_t bit = UINT64_C(1) << ((uintptr_t)__builtin_return_address(0) * HASH_FACTOR >> 58);
    if ((module_calls < ENOUGH_MODULE_CALLS || module_callers & bit || dynamo_is_compiling()) &&
        are_on)
        note_tracing_state(bit);
    return THEIRS(tracing_state, TORCH_TRACING_STATE)();
}

/* Module._apply moves each parameter under no_grad, and Dynamo restores the grad mode just before
 * it hands a graph to the compiler. */
void set_grad_mode(bool enabled)
{
    if (are_on && python_has_gil()) {
        modules_note_apply(TORCH_GRAD_MODE_DEPTH);
        dynamo_note_handover();
    }
    THEIRS(set_grad_mode, TORCH_SET_GRAD_MODE)(enabled);
}

uint64_t next_sequence_number(void)
{
    uint64_t number = THEIRS(next_sequence_number, TORCH_NEXT_SEQUENCE_NUMBER)();
    if (are_on)
        backward_note_node(number, thread_id(), modules_current());
    return number;
}

void run_node(void *engine, void *task, void *node, void *inputs, const void *queue)
{
    if (are_on)
        backward_note_run((const void *)((const char *)node + node_fields_offset));
    THEIRS(run_node, TORCH_RUN_NODE)(engine, task, node, inputs, queue);
}

/* No stack has been walked yet, so the interpreter is found by one of its functions. The program's
 * first model.cuda() may be under way. */
void torch_labels_start(void)
{
    if (!settings.trace || settings.stacks == STACKS_NATIVE || settings.stacks == STACKS_OFF)
        return;
    if (!python_api_find())
        return;
    thread_id = torch_find(TORCH_THREAD_ID);
    node_fields_offset =
        torch_find(TORCH_NODE_IS_SHARED) ? TORCH_SHARED_NODE_FIELDS : TORCH_NODE_FIELDS;
    struct pc_info unused;
    are_on = thread_id && pc_cache_find((uintptr_t)py.Py_GetVersion + 1, &unused);
    if (are_on)
        modules_note_apply(TORCH_START_DEPTH);
}

void torch_labels_atfork_child(void)
{
    are_on = false;
    labels_atfork_child();
}
