/* Finds a running process's control sockets, for the commands that take a PID. */
#pragma once

#include "base/control/protocol.h"
#include "tools/command.h"
#include "trace/live/figures.h"

/* The one operand of `command`. 0, after a line on stderr, if it is no process id. */
uint32_t running_pid(const char *command, const struct invocation *invocation);

/* 0 if `text` is no process id. */
uint32_t running_pid_in(const char *text);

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

/* Reads the answer to CONTROL_FIGURES. False if it isn't of this version; otherwise, whatever came,
 * it is safe to index and to read as text. */
bool running_read_figures(const struct control_fds *fds, struct live_figures *figures);

/* What the process has on the socket's GPU. Fails as running_ask does, and with ENODATA if its
 * trace is off. */
int running_totals(const struct control_address *address, uint32_t pid, struct live_totals *totals);

/* The trace that the process is writing, for the caller to free. NULL after a line on stderr. */
char *running_trace_path(uint32_t pid);

void running_log_no_socket(uint32_t pid);
