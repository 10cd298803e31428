#include "tools/launch/running.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"

#define PATIENCE_NS (10 * NS_PER_S)

uint32_t running_pid(const char *command, const struct invocation *invocation)
{
    const char *text = invocation->operand_count == 1 ? invocation->operands[0] : "";
    uint64_t pid;
    if (!strchr(text, '%') && parse_count(text, &pid) && pid > 0 && pid <= INT32_MAX)
        return pid;
    log_error("%s takes one process id, as nvidia-smi or ps shows it", command);
    return 0;
}

/* Only the kernel can translate a pid from a container's namespace, which it does for a
 * connection. */
int running_ask(const struct control_address *address, uint32_t pid, struct control_request request,
                struct control_reply *reply, struct control_fds *fds)
{
    if (address->pid_namespace != control_pid_namespace(pid) ||
        (address->pid_namespace == control_pid_namespace(0) && address->pid != pid))
        return ESRCH;
    uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
    struct control_connection connection;
    int error = control_connect(address, deadline_ns, &connection);
    if (error)
        return error == EAGAIN ? ETIMEDOUT : ESRCH;
    if (connection.pid != pid) {
        close(connection.fd);
        return ESRCH;
    }
    error = control_request(connection, request);
    return error ? error : control_await(connection, deadline_ns, reply, fds);
}

void running_log_no_socket(uint32_t pid)
{
    log_error("process %u has no control socket; it must be yours, run under the shim with "
              "MEMPOOL_CONTROL=on, have a CUDA context and be in this network namespace",
              pid);
}
