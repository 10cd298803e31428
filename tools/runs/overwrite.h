/* Keeps a command's output from replacing a trace or the command's own input. */
#pragma once

#include "tools/command.h"

/* Call before writing `path`. False, after one line on stderr, if it is an operand, a trace (plain,
 * compressed, damaged or still being written) or a trace's tail file. */
bool output_is_safe_to_write(const char *path, const struct invocation *invocation);
