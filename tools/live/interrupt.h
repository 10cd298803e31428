/* Lets a command that runs until it is interrupted clean up first. Call from the main thread. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

/* From now on SIGINT, SIGTERM, SIGHUP and SIGQUIT are only noted. They and SIGWINCH are blocked
 * outside interrupt_poll, so none can slip in just before a wait. */
void interrupt_catch(void);
bool interrupt_has_come(void);

/* As poll(2). */
void interrupt_poll(struct pollfd *fds, nfds_t count, uint64_t timeout_ns);
