/* A preload that logs each call that syncs, cuts or removes a file, with the file's name. The
 * fsync whose number is FAILING_SYNC fails. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"

/* To a file, since the shim's threads have descriptor tables of their own. */
static void note(const char *call, const char *path)
{
    int log = open("storage.log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    dprintf(log, "%s %s\n", call, basename(path));
    close(log);
}

static void note_descriptor(const char *call, int fd)
{
    char link[PATH_MAX], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/thread-self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0)
        note(call, path);
}

EXPORT int fsync(int fd)
{
    static _Atomic long calls;
    const char *failing = getenv("FAILING_SYNC");
    note_descriptor("fsync", fd);
    errno = EIO;
    return failing && ++calls == strtol(failing, NULL, 0) ? -1 : 0;
}

EXPORT int ftruncate(int fd, off_t length)
{
    note_descriptor("ftruncate", fd);
    return (int)syscall(SYS_ftruncate, fd, length);
}

EXPORT int unlink(const char *name)
{
    note("unlink", name);
    return unlinkat(AT_FDCWD, name, 0);
}
