/* Pause, resume and sleep: giving the GPU back without ending the process. This module decides when
 * and on which thread each step of transitions.h runs. Call with no lock held. */
#pragma once

#include "base/control/protocol.h"

/* Any thread may call these. The first two take no lock. */

enum pause_state pause_state(void);
uint64_t pause_moved_bytes(int device); /* that are on the host */

/* For mempool.h. Each says on stderr why it failed. */
struct pause_outcome pause_self(bool keep_context);
struct pause_outcome pause_resume_self(void);

/* Before the driver's exit handlers, which may block while it is locked. The arena stays on the
 * host unless a later handler uses it. */
void pause_before_exit(void);

void pause_atfork_child(void);

/* For the service thread. */

/* CONTROL_HOLD, CONTROL_PAUSE and CONTROL_RESUME. */
void pause_answer(int device, const struct control_request *request, struct control_reply *reply,
                  struct control_fds *fds);

/* Ends a hold whose command has gone, and puts an idle process to sleep. */
void pause_tick(void);

/* Call around work that calls the driver: the thread could otherwise block in it, and never get to
 * the request to resume. False, and nothing to end, while that could happen. */
bool pause_exclude(void);
void pause_allow(void);
