/* TensorFlow runs a tf.function's kernels on threads of its own, while the caller waits in
 * TFE_Execute. That is in another library than its callers, so a preloaded definition gets the
 * call, and gives those threads' arrays the caller's Python line. */
#include "interpose/frameworks/abi/xla.h"
#include "interpose/frameworks/arrays/arrays.h"
#include "interpose/frameworks/torch.h"
#include "interpose/process/origin.h"
#include "interpose/process/process.h"

EXPORT void execute_op(void *op, void **results, int *count,
                       void *status) __asm__(TENSORFLOW_EXECUTE);

void execute_op(void *op, void **results, int *count, void *status)
{
    uint32_t stack = ARRAY_HOOKS_ARE_TESTED && process_is_active() ? origin_begin_graph() : 0;
    THEIRS(execute_op, TENSORFLOW_EXECUTE)(op, results, count, status);
    if (stack)
        origin_end_graph(stack);
}
