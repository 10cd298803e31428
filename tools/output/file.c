#include "tools/output/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/alloc.h"

static bool fail(const char *path)
{
    log_error("can't write %s: %s", path, strerror(errno));
    return false;
}

/* Closes `fd`, which is negative if opening failed. */
static bool fill(int fd, const char *path, bool (*print)(FILE *, void *), void *context)
{
    if (fd < 0)
        return fail(path);
    FILE *file = must(fdopen(fd, "w"));
    bool printed = print(file, context);
    bool written = fflush(file) == 0 && !ferror(file);
    written = fclose(file) == 0 && written;
    return printed && (written || fail(path));
}

static mode_t new_file_mode(void)
{
    mode_t mask = umask(0);
    umask(mask);
    return DEFFILEMODE & ~mask;
}

static bool replace(const char *path, mode_t mode, bool (*print)(FILE *, void *), void *context)
{
    char *temporary = must_format("%s.XXXXXX", path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd >= 0)
        fchmod(fd, mode); /* some file systems have no modes */
    bool done = fill(fd, path, print, context) && (rename(temporary, path) == 0 || fail(path));
    if (!done && fd >= 0)
        unlink(temporary);
    free(temporary);
    return done;
}

bool output_is_stdout(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

bool output_write(const char *path, bool (*print)(FILE *file, void *context), void *context)
{
    struct stat old, out;
    if (output_is_stdout(path))
        return print(stdout, context);
    if (stat(path, &old) != 0)
        return replace(path, new_file_mode(), print, context);
    if (fstat(STDOUT_FILENO, &out) == 0 && old.st_dev == out.st_dev && old.st_ino == out.st_ino)
        return print(stdout, context);
    if (!S_ISREG(old.st_mode))
        return fill(open(path, O_WRONLY | O_CLOEXEC), path, print, context);

    char *target = access(path, W_OK) == 0 ? realpath(path, NULL) : NULL; /* links stay links */
    bool done = target ? replace(target, old.st_mode & ACCESSPERMS, print, context) : fail(path);
    free(target);
    return done;
}
