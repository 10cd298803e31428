/* Other processes under the shim on the same GPU, whose caches may be why a call has run out of
 * memory (rule 4). Any thread may call, with no lock held. */
#pragma once

#include "base/control/address.h"

/* This process's address on a GPU. */
struct control_address own_address(const uint8_t gpu[GPU_UUID_BYTES]);

/* Asks them to release their caches, and waits a few seconds at most. Returns whether the failed
 * call is worth repeating; if not, the trace now says what each of them holds. `round` counts the
 * earlier requests for the same call. */
bool neighbours_trim(int device, const uint8_t gpu[GPU_UUID_BYTES], unsigned round);

void neighbours_atfork_child(void);
