#include "tools/launch/new_run.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "tools/alloc.h"
#include "trace/catalog.h"
#include "trace/file/path.h"

/* Only where an earlier trace can be: the folder exists, and so does the file if its name is fixed.
 * If the folder can't be written, the shim says so when it opens the trace. */
static void mark_pending(const char *pattern)
{
    struct utsname system;
    uname(&system);
    char path[PATH_MAX], pending[PATH_MAX];
    struct stat status;
    if (!path_expand(pattern, &(struct path_fields){system.nodename, getpid(), 0}, path) ||
        !path_of_pending_run(path, pending))
        return;
    if (!strchr(basename(pattern), '%') && (lstat(path, &status) != 0 || !S_ISREG(status.st_mode)))
        return;
    unlink(pending);
    int fd = open(pending, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    if (fd >= 0)
        close(fd);
}

void new_run_begin(const char *trace_pattern)
{
    if (getenv(RUN_ID_VARIABLE))
        return;
    char *id = must_format("%" PRIx64 "-%d", clock_read_ns(CLOCK_REALTIME), getpid());
    must(setenv(RUN_ID_VARIABLE, id, true) == 0 ? id : NULL);
    free(id);
    if (trace_pattern)
        mark_pending(trace_pattern);
}
