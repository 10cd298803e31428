/* Keeps passwords, tokens and keys on the command line out of the trace. */
#pragma once

#include <stddef.h>

#define SECRET_MASK "***"

/* Copies of the `count` arguments, followed by NULL, with the values of those that look like
 * secrets masked. NULL if the host is out of memory. Free with secrets_free. */
char **secrets_mask(char *const *arguments, size_t count);
void secrets_free(char **masked);
