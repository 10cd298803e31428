/* Keeps secrets out of the trace, which people attach to bug reports. Only what is known to be
 * harmless is recorded; the rest is masked. No state, so any thread may call. */
#pragma once

#include <stddef.h>

#define SECRET_MASK "***"

/* Copies of the `count` arguments, followed by NULL. They keep the program, an interpreter's script
 * or module, option names, and plain numbers under names that don't suggest a secret. NULL if the
 * host is out of memory. Free with secrets_free. */
char **secrets_mask(char *const *arguments, size_t count);
void secrets_free(char **masked);

/* Replaces a launcher's job id by its hash, unless it is numeric or very short: it may be a user's
 * text, or name the launcher's host. Equal ids stay equal. */
void secrets_hash_job(char *job, size_t capacity);
