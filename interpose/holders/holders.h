/* Decides when the search for holders runs: in a thread of its own for `mempool holders`, and in an
 * atexit handler when an out-of-memory error is ending the program. */
#pragma once

#include "base/control/protocol.h"

/* From a thread of the program that is about to make a context, with no lock held. */
void holders_prepare(void);

/* For the service thread. It never waits for the search: the client asks until that has ended. */
void holders_answer(int device, const struct control_request *request, struct control_reply *reply,
                    struct control_fds *fds);

void holders_atfork_child(void);
