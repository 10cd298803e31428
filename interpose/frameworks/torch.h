/* Finds PyTorch's own definitions of the functions that the shim interposes or calls. Any thread of
 * the program may call, with no lock of ours held: these use the dynamic loader. */
#pragma once

#include <stddef.h>

#include "base/jump.h"
#include "base/macros.h"
#include "interpose/frameworks/abi/torch.h"

/* The next definition after ours, also in a library that Python loaded with RTLD_LOCAL; or NULL. */
void *torch_find(const char *name);

/* The same for a hook that must pass its call on. Ends the process if there is none. */
__attribute__((cold, returns_nonnull)) void *torch_find_or_abort(const char *name);

/* The definition in the library that contains `code`, or in one that it links to; or NULL. */
void *torch_find_beside(const void *code, const char *name);

/* As TORCH_VERSION_OF gives it, without the patch level. 0 before 2.7, or without libtorch_cpu. */
uint64_t torch_version(void);

/* PyTorch's own definition of `hook`. */
#define THEIRS(hook, name)                                                  \
    ({                                                                      \
        static __typeof__(hook) *_Atomic kept;                              \
        __typeof__(hook) *theirs_ = kept;                                   \
        if (UNLIKELY(!theirs_))                                             \
            kept = theirs_ = (__typeof__(hook) *)torch_find_or_abort(name); \
        theirs_;                                                            \
    })

/* Defines the hook `name`, for a function that returns a C++ object, as a trampoline. It runs the
 * statement `note`, which may use the first integer parameters, declared after it. */
/* clang-format off */
#define HOOK_AND_JUMP(name, chooser, note, ...)                                               \
    __asm__(".pushsection .text\n .balign 16\n .globl " name "\n .type " name ", %function\n" \
            name ":\n" JUMP_VIA(chooser) ".size " name ", . - " name "\n .popsection\n");     \
    __attribute__((used)) any_function *chooser(RESULT_ADDRESS __VA_ARGS__)                   \
    {                                                                                         \
        note;                                                                                 \
        return THEIRS(any_function, name);                                                    \
    }
/* clang-format on */
typedef void any_function(void);

/* Tells PyTorch's profiler of a tensor, without a trace event. */
#define torch_tell_profiler(...) THEIRS(torch_usage_function, TORCH_REPORT_USAGE)(__VA_ARGS__)
typedef void torch_usage_function(void *address, int64_t change, size_t allocated, size_t reserved,
                                  union torch_device device);
