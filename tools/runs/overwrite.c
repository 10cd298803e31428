#include "tools/runs/overwrite.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

static bool spares(const char *path, const char *input)
{
    struct stat in, out;
    if (strcmp(path, "-") == 0 || stat(path, &out) != 0 || !S_ISREG(out.st_mode))
        return true;
    if ((strcmp(input, "-") == 0 ? fstat(STDIN_FILENO, &in) : stat(input, &in)) != 0 ||
        in.st_dev != out.st_dev || in.st_ino != out.st_ino)
        return true;
    log_error("%s is the input; give -o another name", path);
    return false;
}

bool output_is_safe_to_write(const char *path, const struct invocation *invocation,
                             const struct run *run)
{
    for (size_t i = 0; i < invocation->operand_count; i++)
        if (!spares(path, invocation->operands[i]))
            return false;
    FOR_EACH (process, &run->processes)
        if (!spares(path, process->path))
            return false;
    return true;
}
