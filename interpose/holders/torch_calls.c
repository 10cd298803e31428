#include "interpose/holders/torch_calls.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"
#include "interpose/frameworks/abi/torch_python.h"
#include "interpose/holders/frames.h"
#include "interpose/patch/bindings.h"

enum { WAIT_MS = 5 }; /* CPython's switch interval */
enum { GIL_WAS_RELEASED = 1 /* PyGILState_UNLOCKED */ };

static atomic_bool is_watched;
static atomic_uint threads_in_calls, threads_in_backward;
static THREAD_LOCAL bool is_in_call;
static THREAD_LOCAL const void *backward_frame; /* on the native stack, of the outermost pass */

/* A step has a thousand calls, so the main thread has a mark of its own that a plain store sets. */
static THREAD_LOCAL bool is_main_thread;
static atomic_bool main_is_in_call;

/* A thread with no Python frames is one of PyTorch's own. Autograd's release the GIL for good as
 * they start, and work only within another thread's backward pass. */
static NOINLINE void note_release_elsewhere(void)
{
    if (!is_in_call && frames_run_on_this_thread()) {
        is_in_call = true;
        threads_in_calls++;
    }
}

ALWAYS_INLINE void note_release(void)
{
    if (LIKELY(is_main_thread))
        atomic_store_explicit(&main_is_in_call, true, memory_order_release);
    else
        note_release_elsewhere();
}

static void *save_thread(void)
{
    note_release();
    return py.PyEval_SaveThread();
}

/* The end of a call back into Python, whose own calls of PyTorch have cleared the mark. */
static void release_state(int state)
{
    if (state == GIL_WAS_RELEASED)
        note_release();
    py.PyGILState_Release(state);
}

/* Counted before it waits for the GIL, which the search has. */
static void restore_thread(void *thread)
{
    if (UNLIKELY(backward_frame) && __builtin_frame_address(0) > backward_frame)
        torch_calls_end_backward(true); /* an exception has left it */
    if (LIKELY(is_main_thread)) {
        atomic_store_explicit(&main_is_in_call, false, memory_order_release);
    } else if (is_in_call) {
        is_in_call = false;
        threads_in_calls--;
    }
    py.PyEval_RestoreThread(thread);
}

/* The end of a call is hooked first, so that none is counted for ever. */
void torch_calls_watch(void)
{
    int saved_errno = errno;
    is_main_thread = syscall(SYS_gettid) == getpid();
    struct loaded_library library = library_find(TORCH_BINDINGS_LIBRARY);
    is_watched = library.path && cpython_find() &&
                 bindings_replace_import(&library, "PyEval_RestoreThread", restore_thread) &&
                 bindings_replace_import(&library, "PyEval_SaveThread", save_thread) &&
                 bindings_replace_import(&library, "PyGILState_Release", release_state);
    free(library.path);
    errno = saved_errno;
}

bool torch_calls_begin_backward(const void *stack_address)
{
    if (backward_frame && stack_address < backward_frame)
        return false;
    threads_in_backward += !backward_frame;
    backward_frame = stack_address;
    return true;
}

void torch_calls_end_backward(bool began)
{
    if (began && backward_frame) {
        backward_frame = NULL;
        threads_in_backward--;
    }
}

bool torch_calls_are_running(void)
{
    return main_is_in_call || threads_in_calls || threads_in_backward;
}

/* A backward pass isn't waited for, since its hooks need the GIL. */
enum torch_calls torch_calls_await(void)
{
    if (!is_watched) {
        char *path = library_find(TORCH_BINDINGS_LIBRARY).path;
        enum torch_calls calls = path ? TORCH_CALLS_UNSEEN : TORCH_CALLS_NONE;
        free(path);
        return calls;
    }
    for (int waited_ms = 0;
         waited_ms < WAIT_MS && torch_calls_are_running() && !threads_in_backward; waited_ms++)
        poll(NULL, 0, 1);
    return torch_calls_are_running() ? TORCH_CALLS_RUNNING : TORCH_CALLS_NONE;
}

void torch_calls_atfork_child(void)
{
    main_is_in_call = main_is_in_call && is_main_thread;
    threads_in_calls = is_in_call;
    threads_in_backward = backward_frame != NULL;
}
