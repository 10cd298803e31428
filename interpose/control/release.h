/* Releasing cached memory from the service thread, which must never wait for the device (rules 4
 * and 5). An arena unmaps idle chunks at any time. Other pools call cuMemFree, and only while the
 * process is quiesced. For that thread alone, with no lock held. */
#pragma once

#include "base/control/protocol.h"

/* What has gone unused for MEMPOOL_IDLE, in every pool. */
void release_idle(void);

/* All of a device's cache. Holds submissions back for a moment if it must. */
struct control_trimmed release_all(int device, bool pinned_too);
