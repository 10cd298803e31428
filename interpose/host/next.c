/* `next` starts as stubs that resolve the real functions on first use, so later calls need no
 * check. Before glibc 2.34 dlsym itself calls calloc, and copes with its failure. */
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

#define STUB(type, name, parameters, arguments, failure) \
    static type first_##name parameters                  \
    {                                                    \
        next_find();                                     \
        return found ? next.name arguments : (failure);  \
    }

/* clang-format off */
STUB(void *, malloc, (size_t size), (size), NULL)
STUB(void *, calloc, (size_t count, size_t size), (count, size), NULL)
STUB(void *, realloc, (void *block, size_t size), (block, size), NULL)
STUB(int, posix_memalign, (void **block, size_t to, size_t size), (block, to, size), ENOMEM)
STUB(void *, aligned_alloc, (size_t to, size_t size), (to, size), NULL)
STUB(void *, memalign, (size_t to, size_t size), (to, size), NULL)
STUB(void *, valloc, (size_t size), (size), NULL)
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
