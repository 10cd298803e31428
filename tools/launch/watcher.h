/* Says so when a program ends without the shim having seen CUDA.
 *
 * `mempool run` becomes the program, so that signals, the pid and the exit status are the
 * program's own. The watching is left to a detached process that is nobody's child or parent in
 * the job, and that leaves as soon as any process of the job uses CUDA. */
#pragma once

/* Call just before exec. Where the system doesn't allow it, there is silently no watcher. */
void watcher_start(const char *program);

/* Sends the watcher away in silence, when exec has failed. */
void watcher_cancel(void);
