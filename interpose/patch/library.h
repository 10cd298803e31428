/* Finds the loaded libraries, and changes function pointers that the loader wrote in them. One
 * thread at a time may change a library. Finding uses the loader's locks, so hold none of ours. */
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stdint.h>

struct loaded_library {
    char *path; /* the program's is "" */
    uintptr_t bias, code;
    uintptr_t relro_start, relro_end; /* PT_GNU_RELRO, which has the vtables */
    const Elf64_Dyn *dynamic;
};

/* The first library whose file name starts with `name`. The caller frees its path, which is NULL if
 * there is none. */
struct loaded_library library_find(const char *name);

/* Visits the program and each library, until the visitor returns true. The visitor must not use the
 * loader, and the path is good only during the visit. */
typedef bool library_visitor(const struct loaded_library *library, void *data);
void libraries_visit(library_visitor *visit, void *data);

/* How many files have ever been loaded. */
uint64_t libraries_load_count(void);

/* Writes a pointer in the library's data, read-only or not. The caller may hold a lock. */
bool library_write_slot(const struct loaded_library *library, void **slot, void *function);

/* Replaces `old` in the library's vtables and other constant data. Returns false if it wasn't
 * there, or couldn't be written. */
bool library_replace_pointers(const struct loaded_library *library, void *old, void *hook);
