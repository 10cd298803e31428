/* Keeps a command from writing over what it reads. */
#pragma once

#include "tools/runs/run.h"

/* False, after one line on stderr, if writing `path` would replace an operand or a trace of the
 * run, which may be empty. */
bool output_is_safe_to_write(const char *path, const struct invocation *invocation,
                             const struct run *run);
