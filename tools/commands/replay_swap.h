/* mempool replay --swap auto: the peak and the step time under a limit. */
#pragma once

#include "tools/command.h"
#include "tools/replay/source.h"

/* Prints the answer, with the step's memory against time if `curve`, and returns the status. */
int replay_swap(const struct invocation *invocation, const struct replay_source *source,
                bool curve);
