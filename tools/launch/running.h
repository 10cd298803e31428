/* Finds a running process's control sockets, for the commands that take a PID. */
#pragma once

#include "base/control/protocol.h"
#include "tools/command.h"

/* The one operand of `command`. 0, after a line on stderr, if it is no process id. */
uint32_t running_pid(const char *command, const struct invocation *invocation);

/* 0, after a line on stderr, if `text` is no process id. */
uint32_t running_parse_pid(const char *command, const char *text);

/* Whether the socket is that process's, as far as its name tells. */
bool running_may_own(const struct control_address *address, uint32_t pid);

/* Fails as running_ask does. */
int running_connect(const struct control_address *address, uint32_t pid,
                    struct control_connection *out);

/* Sends a request and waits for the reply; `fds` may be NULL. Returns 0 or an errno value: ESRCH if
 * the socket is another process's or is gone, and ETIMEDOUT if the process doesn't answer. */
int running_ask(const struct control_address *address, uint32_t pid, struct control_request request,
                struct control_reply *reply, struct control_fds *fds);

void running_log_no_socket(uint32_t pid);
