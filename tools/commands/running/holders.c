/* mempool holders: asks a running process which Python objects keep its tensors alive. */
#include "tools/views/holders.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "tools/launch/running.h"
#include "tools/output/text.h"

enum { POLL_MS = 20 };

static uint64_t patience_ns = 15 * NS_PER_S;

/* Whatever came, it is safe to print afterwards. */
static bool read_holders(const struct control_fds *fds, struct holders *holders)
{
    if (!control_read_attached(fds, holders, sizeof *holders) ||
        holders->group_count > HOLDER_MAX_GROUPS)
        return false;
    for (uint32_t i = 0; i < holders->group_count; i++) {
        holders->groups[i].path[HOLDER_PATH_BYTES - 1] = '\0';
        if (holders->groups[i].kind >= HOLDER_KINDS)
            return false;
    }
    return true;
}

/* EINPROGRESS if the search hasn't ended in time. */
static int search_at(const struct control_address *address, uint32_t pid, struct holders *holders)
{
    struct control_request request = {.kind = CONTROL_HOLDERS};
    struct control_reply reply;
    struct control_fds fds = {0};
    uint64_t start_ns = clock_now_ns();
    int error;
    while ((error = running_ask(address, pid, request, &reply, &fds)) == EINPROGRESS &&
           clock_now_ns() - start_ns < patience_ns) {
        request.holders.is_waiting = true;
        poll(NULL, 0, POLL_MS);
    }
    if (!error && !read_holders(&fds, holders))
        error = EPROTO;
    control_close_fds(&fds);
    bool has_gone =
        error == ECONNRESET || error == EPIPE || (error == ESRCH && request.holders.is_waiting);
    return has_gone ? ESHUTDOWN : error;
}

static const char *reason_for(int error)
{
    switch (error) {
    case EINPROGRESS:
        return "a thread has kept the GIL all this time; try again, or with a longer --timeout";
    case ETIMEDOUT:
        return "it doesn't answer, and may be stopped";
    case ESHUTDOWN:
        return "it is exiting";
    case EDEADLK:
        return "it runs on a free-threaded CPython, where a search could hang a forked child";
    case EACCES:
        return "it runs with MEMPOOL_HOLDERS=off";
    case ENOSYS:
        return "it doesn't run PyTorch on a supported CPython, or it started CUDA before it "
               "imported torch or atexit; `mempool peak` shows its lines";
    case ENODATA:
        return "it hasn't imported PyTorch; `mempool peak` shows its lines";
    case ENOEXEC:
        return "its PyTorch lays out tensors in a way that this mempool doesn't know";
    case EOPNOTSUPP:
    case EPROTO:
        return "its shim is of another version of mempool";
    default:
        return strerror(error);
    }
}

/* The search covers all of the process's GPUs, so any one of its sockets will do. */
static bool search_process(uint32_t pid, struct holders *holders)
{
    struct control_address *addresses;
    size_t count = control_list(&addresses);
    int error = ESRCH;
    for (size_t i = 0; i < count && error == ESRCH; i++)
        error = search_at(&addresses[i], pid, holders);
    free(addresses);
    if (error == ESRCH)
        running_log_no_socket(pid);
    else if (error)
        log_error("can't search process %u: %s", pid, reason_for(error));
    return !error;
}

static int run(const struct invocation *invocation)
{
    struct holders holders;
    uint32_t pid = running_pid("holders", invocation);
    if (!pid || !search_process(pid, &holders))
        return STATUS_BAD_INPUT;
    if (invocation->json) {
        json_t *object = holders_json(&holders, invocation->top);
        json_put_u64(object, "pid", pid);
        json_print(object);
        return STATUS_OK;
    }
    if (holders.found_bytes)
        text_print("Python objects keep %s of CUDA tensors alive in process %u:",
                   format_size(holders.found_bytes).text, pid);
    print_holders(&holders, invocation->top);
    return STATUS_OK;
}

static const struct flag flags[] = {
    {"timeout", 0, ARGUMENT_DURATION, &patience_ns,
     .help = "how long to wait for the program to release the GIL (default 15s)"},
    {0},
};

const struct command holders_command = {
    .name = "holders",
    .operands = "PID",
    .summary = "which Python objects keep a running process's tensors alive",
    .description =
        "Prints the shortest path from a module or a frame to each of the largest groups of "
        "PyTorch's CUDA tensors, and says when a small view keeps a large storage. The result goes "
        "into the trace too, for `mempool leaks` and `mempool peak`.\n"
        "The program's Python threads pause meanwhile, for 2 s at most. None of its code is "
        "called, and no value or dictionary key is recorded.",
    .takes = TAKES_JSON | TAKES_TOP,
    .flags = flags,
    .run = run,
};
