/* `next` starts as stand-ins that look the real calls up on first use, so that later calls test
 * nothing. Before glibc 2.34 the look-up itself calls calloc, and copes if that fails. */
#include "interpose/host/next.h"

#include <dlfcn.h>
#include <errno.h>

static bool finding, found;

void next_find(void)
{
    if (finding || found)
        return;
    finding = true;
    int saved = errno;
#define FIND(name) .name = dlsym(RTLD_NEXT, #name)
    struct allocator real = {
        FIND(malloc),         FIND(calloc),        FIND(realloc),  FIND(free),
        FIND(posix_memalign), FIND(aligned_alloc), FIND(memalign), FIND(valloc),
    };
    next = real;
    found = true;
    errno = saved;
}

#define STAND_IN(type, name, parameters, arguments, failure) \
    static type first_##name parameters                      \
    {                                                        \
        next_find();                                         \
        return found ? next.name arguments : (failure);      \
    }

/* clang-format off */
STAND_IN(void *, malloc, (size_t size), (size), NULL)
STAND_IN(void *, calloc, (size_t count, size_t size), (count, size), NULL)
STAND_IN(void *, realloc, (void *block, size_t size), (block, size), NULL)
STAND_IN(int, posix_memalign, (void **block, size_t to, size_t size), (block, to, size), ENOMEM)
STAND_IN(void *, aligned_alloc, (size_t to, size_t size), (to, size), NULL)
STAND_IN(void *, memalign, (size_t to, size_t size), (to, size), NULL)
STAND_IN(void *, valloc, (size_t size), (size), NULL)
/* clang-format on */

static void first_free(void *block)
{
    next_find();
    if (found)
        next.free(block);
}

struct allocator next = {
    first_malloc,         first_calloc,        first_realloc,  first_free,
    first_posix_memalign, first_aligned_alloc, first_memalign, first_valloc,
};
