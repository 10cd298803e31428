#include "interpose/pause/registered.h"

#include <dirent.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

/* Verbs (InfiniBand, RoCE, EFA), Slingshot, Omni-Path, GDRCopy and GPUDirect Storage. */
static bool registers_memory(const char *path)
{
    static const char *const devices[] = {"/dev/infiniband/uverbs", "/dev/cxi", "/dev/hfi1",
                                          "/dev/gdrdrv", "/dev/nvidia-fs"};
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (strstr(path, devices[i]))
            return true;
    return false;
}

bool memory_may_be_registered(void)
{
    DIR *descriptors = opendir("/proc/thread-self/fd");
    if (!descriptors)
        descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return true;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(descriptors));) {
        char path[PATH_MAX];
        ssize_t length = readlinkat(dirfd(descriptors), entry->d_name, path, sizeof path - 1);
        path[length > 0 ? length : 0] = '\0';
        found = registers_memory(path);
    }
    closedir(descriptors);
    return found;
}
