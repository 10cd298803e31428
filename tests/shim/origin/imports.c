/* Redirects this program's own calls of a function of libc's, however it was linked. Prints whether
 * the call's slot is writable, which must not change. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "interpose/cuda/driver/next.h"
#include "interpose/patch/bindings.h"

void *lookup_next(void *handle, const char *name)
{
    (void)handle, (void)name;
    abort();
}

void *lookup_unwrapped(void *handle, const char *name)
{
    return lookup_next(handle, name);
}

static pid_t hook(void)
{
    return -7;
}

static NOINLINE pid_t call(void)
{
    return getppid();
}

static void keep_slot(const struct binding *binding, void *slot)
{
    if (!*binding->file.path)
        *(void ***)slot = binding->slot;
}

/* The kernel copies the slot onto itself, or fails. */
static bool is_writable(void **slot)
{
    int ends[2];
    assert(pipe(ends) == 0 && syscall(SYS_write, ends[1], slot, sizeof *slot) > 0);
    return syscall(SYS_read, ends[0], slot, sizeof *slot) > 0;
}

int main(void)
{
    void **slot = NULL;
    bindings_visit("getppid", keep_slot, &slot);
    bool was_writable = is_writable(slot);

    struct loaded_library program = library_find("");
    assert(!library_find("libnowhere").path);
    assert(!bindings_replace_import(&program, "getpp", hook) && call() >= 0);
    assert(bindings_replace_import(&program, "getppid", hook) && call() == hook());
    assert(is_writable(slot) == was_writable);
    free(program.path);
    puts(was_writable ? "writable" : "read-only");
    return 0;
}
