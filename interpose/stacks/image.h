/* Reads a loaded ELF file: its code range, build id, unwind tables and symbols. It avoids dladdr
 * and dl_iterate_phdr, whose lock another thread may hold. Keeps no state; any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "interpose/stacks/maps.h"

enum { BUILD_ID_MAX_BYTES = 64, FINGERPRINT_BYTES = 16 };

struct image {
    uintptr_t start, end; /* of its code */
    uintptr_t bias;       /* the load bias: add it to an address in the file */
    uint64_t inode;
    const uint8_t *eh_frame_header; /* NULL if it has no unwind tables */
    char *path;                     /* the owner frees it */
    bool is_deleted;
    char build_id[2 * BUILD_ID_MAX_BYTES + 1];
    const void *fingerprint_at; /* its build id, or else the start of its unwind tables */
    uint8_t fingerprint[FINGERPRINT_BYTES];
};

/* False if the code at `pc` is not in an ELF file. */
bool image_load(const struct maps *maps, uintptr_t pc, struct image *image);

/* False if the image has been unloaded since, whatever is mapped there now. Can't fault. */
bool image_is_intact(const struct image *image);

struct function_symbol {
    const char *name;     /* good only during the visit */
    uintptr_t start, end; /* `start` is 0 for an import */
};

/* Visits the functions of .dynsym or, with `private_too`, of .symtab unless that is stripped.
 * Visits none if the file can't be read. */
void image_visit_functions(const struct image *image, bool private_too,
                           void (*visit)(const struct function_symbol *symbol, void *context),
                           void *context);

/* The address of a variable that the image exports. NULL if there is none. */
const void *image_variable(const struct image *image, const char *name);
