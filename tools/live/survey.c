#include "tools/live/survey.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "tools/launch/running.h"
#include "tools/live/interrupt.h"

bool survey_open(struct survey *survey, const char *command, const struct invocation *invocation,
                 uint64_t period_ns)
{
    struct rlimit files; /* each process takes one */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (period_ns < SURVEY_SHORTEST_PERIOD_NS) {
        log_error("--every must be 100ms or more, since each answer costs the jobs some time");
        return false;
    }
    for (size_t i = 0; i < invocation->operand_count; i++)
        if (!(*ARRAY_PUSH(&survey->pids) = running_parse_pid(command, invocation->operands[i])))
            return false;
    return true;
}

static void forget(struct monitored *process)
{
    if (process->fd >= 0)
        close(process->fd);
    sample_clear(&process->sample);
}

void survey_close(struct survey *survey)
{
    FOR_EACH (process, &survey->all)
        forget(process);
    free(survey->all.items);
    free(survey->pids.items);
}

/* The state's letter in /proc/PID/stat, or 0. Sets the name if it has none. */
static char read_status(struct monitored *process)
{
    char path[32], text[128] = "";
    snprintf(path, sizeof path, "/proc/%u/stat", process->pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    char *start = strchr(text, '('), *end = strrchr(text, ')');
    if (!start || !end || !end[1])
        return 0;
    if (!*process->name)
        snprintf(process->name, sizeof process->name, "%.*s", (int)(end - start - 1), start + 1);
    return end[2];
}

static bool is_stopped(struct monitored *process)
{
    char letter = read_status(process);
    return letter == 'T' || letter == 't';
}

static void set_state(struct monitored *process, enum monitored_state state)
{
    process->state = state;
    sample_clear(&process->sample);
}

static void set_error(struct monitored *process, int error)
{
    bool has_gone =
        error == ECONNREFUSED || error == ECONNRESET || error == EPIPE || error == ESHUTDOWN;
    process->error = error;
    set_state(process, has_gone                                 ? MONITORED_EXITED
                       : error == EAGAIN || error == EBUSY      ? MONITORED_SILENT
                       : error == EOPNOTSUPP || error == EPROTO ? MONITORED_OTHER_VERSION
                                                                : MONITORED_FAILED);
}

static bool is_wanted(const struct survey *survey, uint32_t pid)
{
    FOR_EACH (wanted, &survey->pids)
        if (*wanted == pid)
            return true;
    return survey->pids.count == 0;
}

/* Requests would pile up in the queue of a process that is stopped, until it is full. */
static void ask(const struct survey *survey, struct monitored *process)
{
    if (is_stopped(process)) {
        set_state(process, MONITORED_STOPPED);
        return;
    }
    if (process->state == MONITORED_STOPPED)
        process->state = MONITORED_ASKED;
    if (process->fd >= 0)
        return;
    struct control_connection connection;
    int error = control_connect(&process->address, 0, &connection);
    if (!error) {
        process->pid = connection.pid;
        if (!is_wanted(survey, process->pid)) {
            close(connection.fd);
            return;
        }
        error = control_request(connection, (struct control_request){.kind = CONTROL_FIGURES});
    }
    if (error) {
        set_error(process, error);
        return;
    }
    process->fd = connection.fd;
    process->asked_ns = clock_now_ns();
}

static int read_answer(struct monitored *process)
{
    struct control_reply reply;
    struct control_fds fds;
    int error = control_await((struct control_connection){.fd = process->fd}, 0, &reply, &fds);
    process->fd = -1;
    sample_clear(&process->sample);
    if (!error &&
        !sample_read(&process->sample, &reply.figures, &fds, process->address.uid == geteuid()))
        error = EPROTO;
    control_close_fds(&fds);
    if (error)
        set_error(process, error);
    else
        process->state = MONITORED_ANSWERED;
    if (*process->sample.totals.program)
        memcpy(process->name, process->sample.totals.program, sizeof process->name);
    return error;
}

static bool may_be_wanted(const struct survey *survey, const struct control_address *address)
{
    FOR_EACH (wanted, &survey->pids)
        if (running_may_own(address, *wanted))
            return true;
    return survey->pids.count == 0;
}

/* After an exec, the same pid has a new token. */
static void add_process(struct survey *survey, const struct control_address *address)
{
    struct monitored found = {*address, .fd = -1};
    if (address->pid_namespace == control_pid_namespace(0))
        found.pid = address->pid;
    FOR_EACH (known, &survey->all) {
        if (known->address.pid_namespace != address->pid_namespace ||
            known->address.pid != address->pid ||
            memcmp(known->address.gpu, address->gpu, GPU_UUID_BYTES) != 0)
            continue;
        if (known->address.token != address->token && known->address.uid == address->uid) {
            forget(known);
            *known = found;
        }
        return;
    }
    *ARRAY_PUSH(&survey->all) = found;
}

static void drop_processes(struct survey *survey, bool exited)
{
    size_t kept = 0;
    FOR_EACH (process, &survey->all) {
        if (exited ? process->state == MONITORED_EXITED : !is_wanted(survey, process->pid))
            forget(process);
        else
            survey->all.items[kept++] = *process;
    }
    survey->all.count = kept;
}

/* A process that isn't listed any more is asked too: the list can skip one while sockets close. */
void survey_ask(struct survey *survey)
{
    drop_processes(survey, true);
    survey_poll(survey, 0, -1);
    struct control_address *addresses;
    size_t count = control_list(&addresses);
    for (size_t i = 0; i < count; i++)
        if (may_be_wanted(survey, &addresses[i]))
            add_process(survey, &addresses[i]);
    free(addresses);
    FOR_EACH (process, &survey->all)
        ask(survey, process);
    drop_processes(survey, false);
}

/* When the process will have had its time; UINT64_MAX if nobody waits for it. */
static uint64_t due_ns(const struct survey *survey, const struct monitored *process)
{
    bool is_awaited = process->fd >= 0 && process->state != MONITORED_SILENT &&
                      process->state != MONITORED_STOPPED;
    return is_awaited ? process->asked_ns + min_u64(survey->timeout_ns, INT64_MAX) : UINT64_MAX;
}

static uint64_t first_due_ns(const struct survey *survey)
{
    uint64_t first_ns = UINT64_MAX;
    FOR_EACH (process, &survey->all)
        first_ns = min_u64(first_ns, due_ns(survey, process));
    return first_ns;
}

int survey_poll(struct survey *survey, uint64_t deadline_ns, int wake_fd)
{
    size_t count = survey->all.count;
    struct pollfd *polled = must_calloc(count + 1, sizeof *polled);
    for (size_t i = 0; i <= count; i++)
        polled[i] = (struct pollfd){i < count ? survey->all.items[i].fd : wake_fd, POLLIN, 0};
    uint64_t left_ns = minus_or_zero(min_u64(deadline_ns, first_due_ns(survey)), clock_now_ns());
    interrupt_poll(polled, count + 1, left_ns);

    uint64_t now_ns = clock_now_ns();
    for (size_t i = 0; i < count; i++) {
        struct monitored *process = &survey->all.items[i];
        uint64_t asked_ns = process->asked_ns, until_ns = due_ns(survey, process);
        if (!polled[i].revents) {
            if (now_ns >= until_ns)
                set_state(process, is_stopped(process) ? MONITORED_STOPPED : MONITORED_SILENT);
        } else if (read_answer(process) == EBUSY && now_ns < until_ns && until_ns != UINT64_MAX) {
            process->state = MONITORED_ASKED; /* its writer thread may yet catch up */
            ask(survey, process);
            process->asked_ns = asked_ns;
        }
    }
    int events = polled[count].revents;
    free(polled);
    return events;
}

void survey_wait(struct survey *survey, uint64_t deadline_ns)
{
    while (first_due_ns(survey) != UINT64_MAX && clock_now_ns() < deadline_ns &&
           !interrupt_has_come())
        survey_poll(survey, deadline_ns, -1);
}

bool survey_found_all(const struct survey *survey)
{
    bool all = true;
    FOR_EACH (pid, &survey->pids) {
        bool found = false;
        FOR_EACH (process, &survey->all)
            found |= process->pid == *pid;
        if (!found)
            running_log_no_socket(*pid);
        all &= found;
    }
    return all;
}
