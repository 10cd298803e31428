#include "interpose/frameworks/torch.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

struct library_cursor {
    size_t to_skip;
    char *path; /* the caller frees it */
};

static int copy_library_path(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct library_cursor *cursor = data;
    if (cursor->to_skip-- > 0)
        return 0;
    cursor->path = strdup(info->dlpi_name);
    return 1;
}

/* Keeps the library loaded if it, or one that it needs, has the name. */
static void *definition_in(const char *path, const char *name)
{
    void *library = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library)
        return NULL;
    void *found = dlsym(library, name);
    Dl_info theirs, ours;
    if (found && dladdr(found, &theirs) && dladdr((void *)definition_in, &ours) &&
        theirs.dli_fbase != ours.dli_fbase)
        return found;
    dlclose(library);
    return NULL;
}

void *torch_find(const char *name)
{
    int saved_errno = errno;
    void *found = dlsym(RTLD_NEXT, name);
    for (size_t i = 0; !found; i++) {
        struct library_cursor cursor = {.to_skip = i};
        dl_iterate_phdr(copy_library_path, &cursor);
        if (!cursor.path)
            break;
        found = definition_in(cursor.path, name);
        free(cursor.path);
    }
    errno = saved_errno;
    return found;
}

void *torch_find_or_abort(const char *name)
{
    void *found = torch_find(name);
    if (!found) {
        log_error("%s was called, but no loaded library defines it", name);
        abort();
    }
    return found;
}

void *torch_find_beside(const void *code, const char *name)
{
    Dl_info library;
    return dladdr(code, &library) ? definition_in(library.dli_fname, name) : NULL;
}

uint64_t torch_version(void)
{
    uint64_t (*version)(void) = torch_find(TORCH_VERSION_FUNCTION);
    return version ? version() & TORCH_VERSION_OF(UINT8_MAX, UINT8_MAX) : 0;
}
