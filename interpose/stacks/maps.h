/* The files mapped into this process, as the kernel lists them. Unlike the dynamic loader's list,
 * this one can be read whatever locks this or another thread holds. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct mapping {
    uintptr_t start, end;
    uint64_t offset;
    uint64_t inode;
    const char *path; /* ends in " (deleted)" if the file is gone */
    bool readable;
};

struct maps {
    struct mapping *items; /* by address */
    size_t count;
    char *text; /* holds the paths */
};

/* False if the list can't be had just now. The caller frees it either way. */
bool maps_read(struct maps *maps);
void maps_free(struct maps *maps);

/* NULL if no file is mapped there. */
const struct mapping *maps_at(const struct maps *maps, uintptr_t address);

/* Where `size` bytes from `offset` in the file of `mapping` can be read, or NULL. */
const void *maps_file_bytes(const struct maps *maps, const struct mapping *mapping, uint64_t offset,
                            size_t size);
