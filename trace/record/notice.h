/* Tells the user that the shim can't see or do something in this process: one line on stderr now,
 * and a "notice" line in the trace, which every command repeats when it reads that trace.
 *
 * Any thread may call, before the recorder starts too. Takes no lock, calls malloc, keeps errno. */
#pragma once

/* `name` is a key for scripts, such as "python_lines"; only its first notice counts. The text says
 * what is lost and why. */
__attribute__((format(printf, 2, 3))) void notice(const char *name, const char *format, ...);
