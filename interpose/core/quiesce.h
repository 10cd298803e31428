/* Brings the process to a state in which a driver call that waits for the device returns at once:
 * every context is idle, and submissions are held back (rule 5, no new way to hang). Under the
 * shim's lock. One thread at a time gets it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Holds submissions back, and polls for running work to finish. False, with nothing held back, if
 * it doesn't within `timeout_ns`, or a capture is open. Work that has outlasted one call, such as
 * a persistent kernel, is not waited for again. Before CUDA 12.5 nothing can be polled, so a
 * context must have been synchronised since the last submission. Drops the lock. */
bool quiesce_begin(uint64_t timeout_ns);

/* Check before each call that could wait: a thread that is held back for seconds ends it, though
 * only while the lock is dropped. */
bool quiesce_still_holds(void);

void quiesce_end(void);

void quiesce_atfork_child(void);
