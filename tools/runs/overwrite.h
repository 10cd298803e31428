/* Keeps a command's output from replacing a trace, a snapshot or the command's own input. */
#pragma once

#include "tools/runs/run.h"

/* Call before writing `path`. False, after one line on stderr, if it is an input, a trace (plain,
 * compressed, damaged or still being written), a trace's tail file, or a pickle that we didn't
 * write. `run` is NULL if the command reads none. */
bool output_is_safe_to_write(const char *path, const struct invocation *invocation,
                             const struct run *run);
