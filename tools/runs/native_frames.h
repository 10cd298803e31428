/* The native part of a stack with names on it, and which of its frames is the user's own. */
#pragma once

#include "tools/alloc.h"
#include "trace/catalog.h"

/* The text is "" where unknown, and lives at least as long as the catalog. */
struct named_frame {
    const char *module, *function, *file;
    uint64_t offset;
    uint32_t line;
    bool lacks_module;
};

typedef ARRAY_OF(struct named_frame) named_frames;

/* Innermost first, with a frame for each inlined call. The caller frees the items. */
named_frames name_native_frames(const struct catalog *catalog, uint32_t stack);

/* The innermost frame that is the user's; failing that, the most telling. `frames` isn't empty. */
const struct named_frame *user_frame(const named_frames *frames);
