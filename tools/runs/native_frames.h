/* Symbolises the native part of a stack, and picks the user's own frame. Any thread may call. */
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

/* The same, but only enough for user_frame and user_caller. It leaves out CPython and the C library
 * if it can, since their debug information is slow to read. */
named_frames name_likely_frames(const struct catalog *catalog, uint32_t stack);

/* The user's frame that called `callee`, which is one of `frames`; NULL if none has a name. */
const struct named_frame *user_caller(const named_frames *frames, const struct named_frame *callee);

/* Whether it is CPython's own, or the C library's that started it. Python's frames say more. */
bool is_interpreter_frame(const struct named_frame *frame);

/* Whether a frame of this module can be the user's. It needs no symbols. */
bool module_may_be_users(const char *path);

/* The innermost frame that is the user's; failing that, a library's. `frames` isn't empty. */
const struct named_frame *user_frame(const named_frames *frames);
