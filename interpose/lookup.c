/* Wraps dlsym, so that a look-up of a driver function returns our wrapper. Any thread may call,
 * even before constructors have run. */
#include <dlfcn.h>
#include <string.h>

#include "base/jump.h"
#include "interpose/cuda/driver/driver.h"
#include "interpose/cuda/driver/next.h"
#include "interpose/cuda/hooks.h"
#include "interpose/frameworks/arrays/cupy.h"
#include "interpose/nvtx_scopes.h"
#include "interpose/swap/nccl.h"

/* RTLD_NEXT and RTLD_DEFAULT depend on dlsym's return address. So our dlsym only chooses a
 * function, and tail-jumps to it with the stack unchanged.
 *
 * It carries libc's symbol versions: an earlier preload that wraps dlsym finds the next one with
 * dlvsym, and would otherwise skip ours. */
/* clang-format off */
__asm__(".pushsection .text\n .balign 16\n .globl new_dlsym, first_dlsym\n"
        ".type new_dlsym, %function\n .type first_dlsym, %function\n"
        "new_dlsym:\nfirst_dlsym:\n" JUMP_VIA(lookup_choose)
        ".size new_dlsym, . - new_dlsym\n .popsection\n"
        ".symver new_dlsym, dlsym@@GLIBC_2.34\n"
        ".symver first_dlsym, dlsym@" FIRST_DLSYM_VERSION "\n");
/* clang-format on */

static void *lookup_wrapper(void *handle, const char *name)
{
    return hook_for_function(lookup_next(handle, name));
}

/* We export every hooked call, but one that the driver lacks must stay undefined. */
static void *lookup_past_us(void *handle, const char *name)
{
    (void)handle;
    return lookup_next(RTLD_NEXT, name);
}

/* A handle from dlopen(NULL) finds our exports too. */
static void *lookup_any_but_ours(void *handle, const char *name)
{
    void *found = lookup_next(handle, name);
    return found == hook_named(name)->wrapper ? lookup_past_us(handle, name) : found;
}

BEFORE_SANITIZERS __attribute__((used)) dlsym_function *lookup_choose(void *handle,
                                                                      const char *name)
{
    bool is_library = handle != RTLD_DEFAULT && handle != RTLD_NEXT;
    if (is_library && name && name[0] == 'I' && nvtx_scopes_wants(name))
        return nvtx_scopes_lookup;
    if (is_library && name && name[0] == 'P' && strncmp(name, "PyInit_", strlen("PyInit_")) == 0)
        cupy_note_import(handle, name);
    nccl_note_lookup(name);
    const struct hook *hook = name && name[0] == 'c' && name[1] == 'u' ? hook_named(name) : NULL;
    if (!hook || in_later_dlsym)
        return next_dlsym(handle);
    bool driver_has_it = driver_find(false) && *hook->real;
    if (handle == RTLD_DEFAULT)
        return driver_has_it ? next_dlsym(handle) : lookup_past_us;
    if (handle == RTLD_NEXT)
        return next_dlsym(handle);
    return driver_has_it ? lookup_wrapper : lookup_any_but_ours;
}
