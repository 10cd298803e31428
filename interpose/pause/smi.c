#include "interpose/pause/smi.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/control/uuid.h"
#include "base/log.h"
#include "base/units.h"
#include "interpose/core/state/device.h"

/* Without persistence mode, it first has to start each GPU. On a busy one it is slow, or fails. */
#define TIMEOUT_NS (60 * NS_PER_S)
enum { ATTEMPTS = 3, POLL_MS = 1000, LINE_BYTES = 128 };

static bool find(char path[PATH_MAX])
{
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/usr/bin"; *at; at += *at == ':') {
        int length = (int)strcspn(at, ":");
        snprintf(path, PATH_MAX, "%.*s/nvidia-smi", length, at);
        if (*at == '/' && access(path, X_OK) == 0)
            return true;
        at += length;
    }
    return false;
}

/* The caller frees the array. */
static char **environment_without_preloads(void)
{
    size_t count = 0, kept = 0;
    while (environ && environ[count])
        count++;
    char **variables = calloc(count + 1, sizeof *variables);
    for (size_t i = 0; variables && i < count; i++)
        if (strncmp(environ[i], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
            variables[kept++] = environ[i];
    return variables;
}

/* Returns its pid, or 0. */
static pid_t start(const uint8_t uuid[16], int output)
{
    char path[PATH_MAX], **variables = environment_without_preloads();
    struct uuid_text id = format_uuid("GPU", uuid);
    char *arguments[] = {
        "nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits", "-i", id.text,
        NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    pid_t pid;
    if (!variables || !find(path) || posix_spawn(&pid, path, &actions, NULL, arguments, variables))
        pid = 0;
    posix_spawn_file_actions_destroy(&actions);
    free(variables);
    return pid;
}

/* A line may come in pieces. False if it isn't whole in time. */
static bool read_line(int fd, char line[LINE_BYTES], uint64_t deadline_ns)
{
    for (size_t length = 0; !strchr(line, '\n');) {
        if (clock_now_ns() >= deadline_ns)
            return false;
        if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, POLL_MS) <= 0)
            continue;
        ssize_t got = read(fd, line + length, LINE_BYTES - 1 - length);
        if (got <= 0)
            return false;
        length += (size_t)got;
    }
    return true;
}

static bool ask(const uint8_t uuid[16], uint64_t deadline_ns, uint64_t *bytes)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    pid_t pid = start(uuid, ends[1]);
    close(ends[1]);
    char line[LINE_BYTES] = "", *end = line;
    bool answered = pid && read_line(ends[0], line, deadline_ns);
    close(ends[0]);
    if (pid && !answered)
        kill(pid, SIGKILL);
    if (pid)
        waitpid(pid, NULL, 0);
    *bytes = strtoull(line, &end, 10) * MIB;
    if (end != line && *end == '\n')
        return true;
    log_debug("asked for the free memory, nvidia-smi said \"%s\"", line);
    return false;
}

bool smi_free_bytes(const uint8_t uuid[16], uint64_t *bytes)
{
    uint64_t deadline_ns = clock_now_ns() + TIMEOUT_NS;
    for (int attempt = 0; attempt < ATTEMPTS && clock_now_ns() < deadline_ns; attempt++)
        if (ask(uuid, deadline_ns, bytes))
            return true;
    return false;
}
