#include "tools/launch/running.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/units.h"
#include "tools/alloc.h"

#define PATIENCE_NS (10 * NS_PER_S)

uint32_t running_pid_in(const char *text)
{
    uint64_t pid;
    return !strchr(text, '%') && parse_count(text, &pid) && pid <= INT32_MAX ? pid : 0;
}

uint32_t running_pid(const char *command, const struct invocation *invocation)
{
    uint32_t pid = invocation->operand_count == 1 ? running_pid_in(invocation->operands[0]) : 0;
    if (!pid)
        log_error("%s takes one process id, as nvidia-smi or ps shows it", command);
    return pid;
}

uint32_t running_parse_pid(const char *command, const char *text)
{
    uint32_t pid = running_pid_in(text);
    if (!pid)
        log_error("%s takes process ids, as nvidia-smi or ps shows them, not %s", command, text);
    return pid;
}

bool running_may_own(const struct control_address *address, uint32_t pid)
{
    return address->pid_namespace == control_pid_namespace(0)
               ? address->pid == pid
               : address->pid_namespace == control_pid_namespace(pid);
}

/* Only the kernel can translate a pid from a container's namespace, which it does for a
 * connection. */
int running_connect(const struct control_address *address, uint32_t pid,
                    struct control_connection *out)
{
    if (!running_may_own(address, pid))
        return ESRCH;
    int error = control_connect(address, clock_now_ns() + PATIENCE_NS, out);
    if (error)
        return error == EAGAIN ? ETIMEDOUT : ESRCH;
    if (out->pid == pid)
        return 0;
    close(out->fd);
    return ESRCH;
}

int running_ask(const struct control_address *address, uint32_t pid, struct control_request request,
                struct control_reply *reply, struct control_fds *fds)
{
    uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
    struct control_connection connection;
    int error = running_connect(address, pid, &connection);
    error = error ? error : control_request(connection, request);
    return error ? error : control_await(connection, deadline_ns, reply, fds);
}

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

static bool line_is_sound(struct live_line *line, uint32_t module_count)
{
    TERMINATE(line->what);
    TERMINATE(line->file);
    TERMINATE(line->function);
    for (uint32_t i = 0; i < min_u64(line->depth, LIVE_FRAMES); i++)
        if (line->frames[i].module > module_count)
            return false;
    return line->depth <= LIVE_FRAMES;
}

bool running_read_figures(const struct control_fds *fds, struct live_figures *figures)
{
    struct live_totals *totals = &figures->totals;
    if (!control_read_attached(fds, figures, sizeof *figures) || figures->layout != LIVE_LAYOUT ||
        figures->line_count > COUNT_OF(figures->lines) || figures->module_count > LIVE_MODULES ||
        totals->intervals > FLOOR_INTERVALS || totals->breakdown.framework >= OWNERS)
        return false;
    TERMINATE(totals->program);
    TERMINATE(totals->command);
    TERMINATE(totals->trace_path);
    TERMINATE(totals->gpu_name);
    TERMINATE(totals->notice);
    for (uint32_t i = 0; i < figures->module_count; i++) {
        TERMINATE(figures->modules[i].path);
        TERMINATE(figures->modules[i].build_id);
    }
    for (uint32_t i = 0; i < figures->line_count; i++)
        if (!line_is_sound(&figures->lines[i], figures->module_count))
            return false;
    return true;
}

int running_totals(const struct control_address *address, uint32_t pid, struct live_totals *totals)
{
    struct control_reply reply;
    struct control_fds fds = {0};
    struct live_figures *figures = must_calloc(1, sizeof *figures);
    int error =
        running_ask(address, pid, (struct control_request){.kind = CONTROL_FIGURES}, &reply, &fds);
    if (!error && !fds.count)
        error = ENODATA;
    else if (!error && !running_read_figures(&fds, figures))
        error = EPROTO;
    *totals = figures->totals;
    control_close_fds(&fds);
    free(figures);
    return error;
}

/* The process may be in a container, where the same path is another file. */
static char *path_from_here(uint32_t pid, const char *path)
{
    char *through_root = must_format("/proc/%u/root%s", pid, path);
    struct stat ours, theirs;
    if (stat(path, &ours) != 0 || stat(through_root, &theirs) != 0 ||
        ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino)
        return through_root;
    free(through_root);
    return must_strdup(path);
}

char *running_trace_path(uint32_t pid)
{
    struct control_address *addresses;
    struct live_totals totals;
    int error = ESRCH;
    for (size_t i = 0, count = control_list(&addresses); i < count && error == ESRCH; i++)
        error = running_totals(&addresses[i], pid, &totals);
    free(addresses);
    if (!error && *totals.trace_path)
        return path_from_here(pid, totals.trace_path);
    if (error == ESRCH)
        running_log_no_socket(pid);
    else if (!error || error == ENODATA)
        log_error("process %u has no trace file; see its MEMPOOL_TRACE", pid);
    else
        log_error("can't ask process %u for its trace, so name the file: %s", pid, strerror(error));
    return NULL;
}

void running_log_no_socket(uint32_t pid)
{
    if (kill((pid_t)pid, 0) != 0 && errno == ESRCH)
        log_error("there is no process %u, and so no control socket", pid);
    else
        log_error("process %u has no control socket; it must be yours, run under the shim with "
                  "MEMPOOL_CONTROL=on, have a CUDA context and be in this network namespace",
                  pid);
}
