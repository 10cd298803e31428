/* The functions of PyTorch that the shim's hooks pass their calls on to. No wheel exists for every
 * Python, so modules.py calls those hooks itself; `make test-versions` checks when PyTorch does. */
#include "interpose/frameworks/abi/torch.h"

#define TARGET(name, symbol)                                                    \
    __attribute__((visibility("default"))) uint64_t name(void) __asm__(symbol); \
    uint64_t name(void)                                                         \
    {                                                                           \
        return 1;                                                               \
    }

TARGET(count_devices, TORCH_COUNT_DEVICES)
TARGET(tracing_state, TORCH_TRACING_STATE)
TARGET(next_sequence_number, TORCH_NEXT_SEQUENCE_NUMBER)
TARGET(thread_id, TORCH_THREAD_ID)
TARGET(report_usage, TORCH_REPORT_USAGE)

/* The node's work is passed in place of the engine. */
__attribute__((visibility("default"))) void run_node(void (*work)(void)) __asm__(TORCH_RUN_NODE);
void run_node(void (*work)(void))
{
    work();
    __asm__ volatile(""); /* no tail call, so that this frame is in the stack */
}
