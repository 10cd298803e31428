#include "interpose/holders/holders.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "interpose/holders/search.h"
#include "interpose/holders/torch_calls.h"
#include "interpose/process/process.h"
#include "trace/record/recorder.h"

#define CLIENT_GONE_NS (3 * NS_PER_S) /* since it last asked */
#define CALLS_PATIENCE_NS (2 * NS_PER_S)
#define EXIT_PATIENCE_NS (5 * NS_PER_S)
enum { RETRY_MS = 5 };

/* A thread that takes the GIL of an interpreter that is finalizing is killed, hangs or crashes. So
 * no search starts once our atexit handler has run, and the handler waits for one that has. */
static atomic_bool has_python, exiting, searching;

static _Atomic uint64_t asked_ns;
static uint64_t serial; /* of the latest search; the service thread's */

/* The searching thread's until it clears `searching`. */
static struct holders found;
static int search_error;

static bool is_wanted(void)
{
    return !exiting && minus_or_zero(clock_now_ns(), asked_ns) < CLIENT_GONE_NS;
}

static void search_on_request(void *unused)
{
    (void)unused;
    uint64_t patience_ends_ns = clock_now_ns() + CALLS_PATIENCE_NS;
    search_error = EAGAIN;
    while (search_error == EAGAIN && is_wanted()) {
        int gil = py.PyGILState_Ensure();
        enum torch_calls calls = torch_calls_await();
        if (is_wanted() && (calls != TORCH_CALLS_RUNNING || clock_now_ns() > patience_ends_ns))
            search_error = search_run(NULL, calls == TORCH_CALLS_NONE, &found);
        py_release_kept();
        py.PyGILState_Release(gil);
        if (search_error == EAGAIN)
            poll(NULL, 0, RETRY_MS);
    }
    if (search_error == EAGAIN)
        search_error = exiting ? ESHUTDOWN : ETIMEDOUT;
    if (!search_error)
        recorder_add_holders(&found);
    searching = false;
}

/* A client joins a search that is under way, so a GIL that is never released costs one thread. */
static int start_search(void)
{
    if (settings.holders == SWITCH_OFF)
        return EACCES;
    if (!has_python)
        return ENOSYS;
    /* The search stops the world. A child that is forked while it waits for that inherits a locked
     * mutex, and hangs in its next garbage collection. */
    if (py_is_free_threaded())
        return EDEADLK;
    if (atomic_exchange(&searching, true))
        return 0;
    serial++;
    int error = exiting || !py.Py_IsInitialized()                               ? ESHUTDOWN
                : thread_start(search_on_request, NULL, "mempool-holders") != 0 ? ENOMEM
                                                                                : 0;
    if (error) {
        search_error = error;
        searching = false;
    }
    return error;
}

void holders_answer(int device, const struct control_request *request, struct control_reply *reply,
                    struct control_fds *fds)
{
    (void)device;
    asked_ns = clock_now_ns();
    bool is_new = !request->holders.is_waiting || !serial;
    if (is_new && (reply->error = start_search()))
        return;
    if (searching)
        reply->error = EINPROGRESS;
    else
        reply->error = search_error ? search_error : control_attach(fds, &found, sizeof found);
}

/* sys.last_value still has the frames that failed, and no module has been torn down. */
static py_object *at_python_exit(py_object *self, py_object *unused)
{
    (void)self, (void)unused;
    exiting = true;
    if (searching) {
        void *thread = py.PyEval_SaveThread();
        for (uint64_t end_ns = clock_now_ns() + EXIT_PATIENCE_NS;
             searching && clock_now_ns() < end_ns;)
            poll(NULL, 0, RETRY_MS);
        py.PyEval_RestoreThread(thread);
    }
    if (!searching && process_is_active() && recorder_is_on()) {
        struct holders at_failure;
        py_object *failure = search_fatal_failure();
        if (failure &&
            search_run(failure, torch_calls_await() == TORCH_CALLS_NONE, &at_failure) == 0)
            recorder_add_holders(&at_failure);
        py_release_kept();
    }
    py.Py_IncRef(py.None);
    return py.None;
}

/* The main thread runs this between two bytecodes, or at the latest just before atexit's handlers.
 * Importing could run the program's import hooks; PyTorch has imported atexit. */
static int register_at_exit(void *unused)
{
    (void)unused;
    static struct python_method method = {"mempool_holders", at_python_exit, METH_NOARGS, NULL};
    py_object *module = py.PyDict_GetItemString(py.PyImport_GetModuleDict(), "atexit");
    py_object *globals = module ? py.PyModule_GetDict(module) : NULL;
    py_object *add = globals ? py.PyDict_GetItemString(globals, "register") : NULL;
    py_object *handler =
        py_is(add, "builtin_function_or_method") ? py.PyCFunction_NewEx(&method, NULL, NULL) : NULL;
    py_object *result = handler ? py.PyObject_CallFunctionObjArgs(add, handler, NULL) : NULL;
    has_python = result;
    py.Py_DecRef(result);
    py.Py_DecRef(handler);
    py.PyErr_Clear();
    return 0;
}

void holders_prepare(void)
{
    static atomic_flag prepared = ATOMIC_FLAG_INIT;
    if (settings.holders == SWITCH_OFF || atomic_flag_test_and_set(&prepared))
        return;
    int saved_errno = errno;
    if (cpython_find() && py.Py_IsInitialized()) {
        has_python = true;
        if (py.Py_AddPendingCall(register_at_exit, NULL) != 0)
            has_python = false;
    }
    errno = saved_errno;
}

void holders_atfork_child(void)
{
    searching = false;
    serial = 0;
    cpython_atfork_child();
    torch_calls_atfork_child();
}
