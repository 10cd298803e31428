#include "trace/frame_paths.h"

#include <string.h>

#include "base/macros.h"

const char *relative_path(const struct catalog *catalog, const char *path)
{
    const char *folder = catalog->process ? catalog->process->cwd : "";
    size_t length = strlen(folder);
    if (length && strncmp(path, folder, length) == 0 && path[length] == '/')
        path += length + 1;
    while (strncmp(path, "./", 2) == 0)
        path += 2;
    return path;
}

const char *short_path(const char *path)
{
    static const char marker[] = "-packages/"; /* site-packages, or Debian's dist-packages */
    const char *found = strstr(path, marker);
    return found ? found + strlen(marker) : path;
}

bool is_cuda_module(const char *path)
{
    static const char *const prefixes[] = {"libmempool.", "libmempool-", "libcuda.", "libcudart"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(basename(path), prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}
