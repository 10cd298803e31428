#include "tools/launch/running.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"

#define PATIENCE_NS (10 * NS_PER_S)

static uint32_t pid_in(const char *text)
{
    uint64_t pid;
    return !strchr(text, '%') && parse_count(text, &pid) && pid <= INT32_MAX ? pid : 0;
}

uint32_t running_pid(const char *command, const struct invocation *invocation)
{
    uint32_t pid = invocation->operand_count == 1 ? pid_in(invocation->operands[0]) : 0;
    if (!pid)
        log_error("%s takes one process id, as nvidia-smi or ps shows it", command);
    return pid;
}

uint32_t running_parse_pid(const char *command, const char *text)
{
    uint32_t pid = pid_in(text);
    if (!pid)
        log_error("%s takes process ids, as nvidia-smi or ps shows them, not %s", command, text);
    return pid;
}

bool running_may_own(const struct control_address *address, uint32_t pid)
{
    return address->pid_namespace == control_pid_namespace(0)
               ? address->pid == pid
               : address->pid_namespace == control_pid_namespace(pid);
}

/* Only the kernel can translate a pid from a container's namespace, which it does for a
 * connection. */
int running_connect(const struct control_address *address, uint32_t pid,
                    struct control_connection *out)
{
    if (!running_may_own(address, pid))
        return ESRCH;
    int error = control_connect(address, clock_now_ns() + PATIENCE_NS, out);
    if (error)
        return error == EAGAIN ? ETIMEDOUT : ESRCH;
    if (out->pid == pid)
        return 0;
    close(out->fd);
    return ESRCH;
}

int running_ask(const struct control_address *address, uint32_t pid, struct control_request request,
                struct control_reply *reply, struct control_fds *fds)
{
    uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
    struct control_connection connection;
    int error = running_connect(address, pid, &connection);
    error = error ? error : control_request(connection, request);
    return error ? error : control_await(connection, deadline_ns, reply, fds);
}

void running_log_no_socket(uint32_t pid)
{
    log_error("process %u has no control socket; it must be yours, run under the shim with "
              "MEMPOOL_CONTROL=on, have a CUDA context and be in this network namespace",
              pid);
}
