/* Names for native code, from the files on this machine, by libdw. Nothing is fetched over the
 * network. Any thread may call; answers are kept, and live until the command ends. */
#pragma once

#include <stdint.h>

#include "tools/alloc.h"
#include "trace/catalog.h"

/* The text is valid UTF-8, and "" where unknown. */
struct symbol {
    const char *function; /* demangled */
    const char *file;
    uint32_t line;
    bool lacks_module; /* its file is missing, or is another build */
};

typedef ARRAY_OF(struct symbol) symbols;

/* Where the call that returns to `offset` is: one symbol for each function inlined there, innermost
 * first. Never empty. A file that is missing, or is another build, gives one without names. */
symbols symbols_of_call(const struct module_info *module, uint64_t offset);
