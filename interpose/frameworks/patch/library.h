/* Finds a loaded library by name, and changes the function pointers that the loader wrote in it.
 * One thread at a time for each library, with no lock of ours held: this uses the dynamic loader.
 */
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stdint.h>

struct loaded_library {
    const char *name; /* the start of its file name */
    char *path;       /* NULL if it isn't loaded; the caller frees it */
    uintptr_t bias, code;
    uintptr_t relro_start, relro_end; /* PT_GNU_RELRO, which has the vtables */
    const Elf64_Dyn *dynamic;
};

struct loaded_library library_find(const char *name);

/* These return false if there was no such pointer, or one couldn't be written. */

/* Replaces `old` in the library's vtables and other constant data. */
bool library_replace_pointers(const struct loaded_library *library, void *old, void *hook);

/* Sends the library's own calls of another library's function to `hook`. Unlike a preloaded
 * definition, this works for a function of the executable's too. */
bool library_replace_import(const struct loaded_library *library, const char *name, void *hook);
