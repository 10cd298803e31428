/* Answers CONTROL_FIGURES, for `mempool top` and `mempool metrics`. It makes no driver call. Only
 * the service thread calls. */
#pragma once

#include "base/control/protocol.h"

void figures_answer(int device, const struct control_request *request, struct control_reply *reply,
                    struct control_fds *fds);
