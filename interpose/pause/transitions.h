/* The steps between the states of a pause:
 *
 *   running -hold-> held -pause-> paused -resume-> running
 *                        -sleep-> asleep -resume-> running, or -pause-> paused
 *
 * In every state but the first the process is quiesced (quiesce.h). Private to interpose/pause/.
 * The caller has the turn (see pause.c) and no other lock, unless noted. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/control/pause.h"
#include "base/thread.h"

/* Any thread may read the state, and wait for it to change. */
extern _Atomic enum pause_state current_state;
extern struct eventcount state_changed;

/* Gets ready to measure the process. Calls the dynamic loader, so it comes before the hold. */
void transition_prepare(void);

/* One attempt to drain the device. Until the state is running again, threads that submit work call
 * `wait`. Does nothing in any other state. */
struct pause_outcome transition_hold(uint64_t timeout_ns, void (*wait)(void));

/* If nothing can move for lack of host memory, or a copy fails, a held process runs again. */
struct pause_outcome transition_pause(bool keep_context);
struct pause_outcome transition_sleep(void);

/* With `force`, restores the driver's checkpoint even if the GPU seems too full. */
struct pause_outcome transition_resume(bool force);

/* From paused to asleep: restores only the driver's checkpoint. */
struct pause_outcome transition_thaw(void);

/* What a device has on the host. Any thread may call; takes no lock. */
uint64_t transition_moved_bytes(int device);

void transitions_atfork_child(void);
