/* A preload that makes every file system look TIGHT_DISK_SIZE bytes large, with TIGHT_DISK_FREE of
 * them free before the file in question was written. */
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/macros.h"
#include "base/units.h"

static uint64_t setting(const char *name)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 0) : 0;
}

EXPORT int fstatvfs(int fd, struct statvfs *disk)
{
    struct stat file;
    if (fstat(fd, &file) != 0)
        return -1;
    *disk = (struct statvfs){
        .f_frsize = KIB,
        .f_blocks = setting("TIGHT_DISK_SIZE") / KIB,
        .f_bavail = minus_or_zero(setting("TIGHT_DISK_FREE"), file.st_size) / KIB,
    };
    return 0;
}
