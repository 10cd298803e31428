#include "interpose/cuda/driver/next.h"

#include <dlfcn.h>

THREAD_LOCAL bool in_later_dlsym;

BEFORE_SANITIZERS static dlsym_function *libc_dlsym(void)
{
    static dlsym_function *known;
    dlsym_function *found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!found) {
        found = dlvsym(RTLD_NEXT, "dlsym", FIRST_DLSYM_VERSION);
        __atomic_store_n(&known, found, __ATOMIC_RELAXED);
    }
    return found;
}

/* A later preload's, or else libc's. */
BEFORE_SANITIZERS static dlsym_function *later_dlsym(void)
{
    static dlsym_function *known;
    dlsym_function *found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!found) {
        found = libc_dlsym()(RTLD_NEXT, "dlsym");
        __atomic_store_n(&known, found, __ATOMIC_RELAXED);
    }
    return found;
}

BEFORE_SANITIZERS static void *through_later_dlsym(void *library, const char *name)
{
    in_later_dlsym = true;
    void *found = later_dlsym()(library, name);
    in_later_dlsym = false;
    return found;
}

/* RTLD_DEFAULT and RTLD_NEXT depend on the return address, which only a jump to libc preserves. */
BEFORE_SANITIZERS dlsym_function *next_dlsym(const void *handle)
{
    bool direct = handle == RTLD_DEFAULT || handle == RTLD_NEXT || in_later_dlsym ||
                  later_dlsym() == libc_dlsym();
    return direct ? libc_dlsym() : through_later_dlsym;
}

void *lookup_next(void *handle, const char *name)
{
    /* No tail call: we must be the caller. */
    void *volatile found = next_dlsym(handle)(handle, name);
    return found;
}

void *lookup_unwrapped(void *library, const char *name)
{
    return libc_dlsym()(library, name);
}
