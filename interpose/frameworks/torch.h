/* What the hooks into PyTorch share. A mangled name spells out the parameters, so a PyTorch that
 * changes them never calls us. Any thread of the program's may call, with no lock of ours held. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

/* c10::Device, in the register that carries it. */
union torch_device {
    struct {
        int8_t type, index;
    };
    uint64_t word;
};
enum { DEVICE_TYPE_CUDA = 1 };

/* The definition that ours hides, or one that Python has loaded outside the global scope. Ends the
 * process if there is none. */
void *torch_find_definition(const char *name);

/* What the library that has `code` gets for `name`, or NULL. */
void *torch_find_beside(const void *code, const char *name);

/* PyTorch's own definition of `hook`. */
#define THEIRS(hook, name)                                          \
    ({                                                              \
        static __typeof__(hook) *_Atomic kept;                      \
        if (UNLIKELY(!kept))                                        \
            kept = (__typeof__(hook) *)torch_find_definition(name); \
        (__typeof__(hook) *)kept;                                   \
    })

/* Tells PyTorch's profiler of a tensor, and not our trace. */
void torch_tell_profiler(void *address, int64_t change, size_t allocated, size_t reserved,
                         union torch_device device);
