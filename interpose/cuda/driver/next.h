/* Symbol look-up that bypasses our own dlsym. Any thread may call, even before constructors run. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

/* A sanitizer's runtime calls dlsym before it can run instrumented code. */
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "thread", "undefined")))

#if defined(__x86_64__)
#define FIRST_DLSYM_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define FIRST_DLSYM_VERSION "GLIBC_2.17"
#else
#error "mempool runs on x86-64 and AArch64"
#endif

typedef void *dlsym_function(void *handle, const char *name);

/* Set while we call a later preload's dlsym. If that calls ours in turn, we must go straight to
 * libc's, or the two would recurse for ever. */
extern THREAD_LOCAL bool in_later_dlsym;

/* The dlsym to tail-jump to for `handle`. */
dlsym_function *next_dlsym(const void *handle);

/* The dlsym that the program would have had without us. RTLD_NEXT means after this library. */
void *lookup_next(void *handle, const char *name);

/* What `library` itself defines, whatever another preload's dlsym would hand out instead. */
void *lookup_unwrapped(void *library, const char *name);
