#include "tools/launch/new_run.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/options.h"
#include "tools/alloc.h"
#include "trace/catalog.h"
#include "trace/file/path.h"

/* A relative path would scatter the traces of processes that start in other folders, and the
 * commands would take a part of the run for the whole. "~/" and %q{VAR} may be absolute. */
static void export_absolute_pattern(const char *pattern)
{
    char folder[PATH_MAX], escaped[2 * PATH_MAX], *end = escaped;
    if (*pattern == '/' || strncmp(pattern, "~/", 2) == 0 || strncmp(pattern, "%q", 2) == 0 ||
        !getcwd(folder, sizeof folder))
        return;
    for (const char *at = folder; *at; at++)
        end = *at == '%' ? stpcpy(end, "%%") : mempcpy(end, at, 1);
    char *absolute =
        must_format("%.*s%s%s", (int)(end - escaped), escaped, folder[1] ? "/" : "", pattern);
    must(setenv("MEMPOOL_TRACE", absolute, true) == 0 ? absolute : NULL);
    free(absolute);
}

/* Only where an earlier trace can be: the folder exists, and so does the file if its name is fixed.
 * If the folder can't be written, the shim says so when it opens the trace. */
static void mark_pending(const char *pattern)
{
    struct utsname system;
    uname(&system);
    char path[PATH_MAX], pending[PATH_MAX];
    struct stat status;
    if (!path_expand(pattern, &(struct path_fields){system.nodename, getpid(), 0}, path) ||
        !path_of_pending_run(pattern, system.nodename, pending))
        return;
    if (strcmp(basename(pending), PENDING_RUN_NAME) != 0 &&
        (lstat(path, &status) != 0 || !S_ISREG(status.st_mode)))
        return;
    unlink(pending);
    int fd = open(pending, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    if (fd >= 0)
        close(fd);
}

void new_run_begin(const char *trace_pattern)
{
    if (!getenv(RUN_ID_VARIABLE)) {
        char *id = must_format(RUN_ID_FORMAT, clock_read_ns(CLOCK_REALTIME_COARSE), getpid());
        must(setenv(RUN_ID_VARIABLE, id, true) == 0 ? id : NULL);
        free(id);
        mark_pending(trace_pattern ? trace_pattern : options_default().trace);
    }
    if (trace_pattern)
        export_absolute_pattern(trace_pattern);
}
