/* Debian's static jansson is compiled for executables, and reads `stdin` in a way that can't be
 * linked into a shared library. It does so only to name that stream in an error, and the shim never
 * parses a stream, so the link gives it this one instead (--wrap=stdin). */
#include <stdio.h>

FILE *__wrap_stdin;
