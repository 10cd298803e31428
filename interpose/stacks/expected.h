/* Checks that a framework's library has the symbols that the shim hooks or recognises in stacks. A
 * new release or a stripped build may not, and then a notice says what the trace lacks. Holds no
 * state of its own. */
#pragma once

#include <stdint.h>

struct expected {
    uint64_t missing; /* a bit for each row of the table that no symbol has matched yet */
};

/* `library` is a name from the table of libraries in roles.c, or NULL. */
struct expected expected_of(const char *library);

/* Call for each symbol of the library, and then report. */
void expected_note(struct expected *expected, const char *symbol);
void expected_report(const struct expected *expected, const char *file);

/* For a program that has PyTorch's allocator linked into it, where no hook is called. */
void expected_report_static_torch(void);
