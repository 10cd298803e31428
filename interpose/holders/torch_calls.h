/* Counts the threads that run PyTorch's C++ without the GIL, where any of them may free a live
 * tensor's storage, gradient or graph. Only a thread with the GIL can start such a call. So once
 * the GIL's holder has seen none, nothing of PyTorch's changes until it lets go. Any thread may
 * call. */
#pragma once

#include <stdbool.h>

/* Starts counting, as PyTorch starts CUDA. Uses the dynamic loader. */
void torch_calls_watch(void);

/* Bracket Engine::execute, whose own threads work while the caller waits or runs a Python hook. A
 * C++ exception may skip the end. */
bool torch_calls_begin_backward(const void *stack_address);
void torch_calls_end_backward(bool began);

enum torch_calls {
    TORCH_CALLS_NONE,
    TORCH_CALLS_RUNNING,
    TORCH_CALLS_UNSEEN, /* PyTorch is loaded, but its calls aren't counted */
};

/* The caller holds the GIL. Gives the calls that are running a few milliseconds to end. */
enum torch_calls torch_calls_await(void);

bool torch_calls_are_running(void);

void torch_calls_atfork_child(void);
