/* Compiler attributes and array helpers. */
#pragma once

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define EXPORT __attribute__((visibility("default")))
/* For a variable that a hot path reads from another file, which then needn't go through the GOT. */
#define HIDDEN __attribute__((visibility("hidden")))
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Initial-exec: one load, and no call into the dynamic loader or malloc on first use. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

#define CACHE_LINE_BYTES 64
