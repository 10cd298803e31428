/* Symbolises native stack frames with libdw, from the ELF files on this machine; nothing is fetched
 * over the network. Any thread may call. Results are cached until the command exits. */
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

/* The source of the call whose return address is `offset`: one symbol for each function inlined
 * there, innermost first. Never empty; it has no names if the file is missing or is another
 * build. */
symbols symbols_of_call(const struct module_info *module, uint64_t offset);
