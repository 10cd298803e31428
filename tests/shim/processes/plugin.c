/* A library whose look-ups come out right only if dlsym knows who called it. */
#include <dlfcn.h>
#include <stdbool.h>
#include <unistd.h>

#include "base/macros.h"

EXPORT pid_t getppid(void)
{
    return -1;
}

EXPORT bool plugin_finds_the_right_symbols(void)
{
    pid_t (*next)(void) = dlsym(RTLD_NEXT, "getppid");
    /* Loaded RTLD_LOCAL, it is in its own scope and in nobody else's. */
    return dlsym(RTLD_DEFAULT, __func__) && next && next() != -1;
}
