/* Makes a process read its control groups' files from under the current folder. */
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return openat(AT_FDCWD, path + (path[0] == '/' && strstr(path, "/cgroup")), flags, mode);
}
