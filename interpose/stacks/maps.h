/* The files mapped into this process, from /proc/self/maps. Unlike dl_iterate_phdr, this takes no
 * lock of the dynamic loader's, so any thread may call at any time. */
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

/* False if the file can't be read. Call maps_free either way. */
bool maps_read(struct maps *maps);
void maps_free(struct maps *maps);

/* NULL if no file is mapped there. */
const struct mapping *maps_at(const struct maps *maps, uintptr_t address);

/* Where `size` bytes from `offset` in the file of `mapping` can be read, or NULL. */
const void *maps_file_bytes(const struct maps *maps, const struct mapping *mapping, uint64_t offset,
                            size_t size);
