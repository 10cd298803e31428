#include "tools/launch/job.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

/* 0 if there is none. The name in /proc/PID/stat may hold spaces and brackets. */
static uint32_t parent_of(uint32_t pid)
{
    char path[32], line[256] = "";
    snprintf(path, sizeof path, "/proc/%u/stat", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    size_t length = fread(line, 1, sizeof line - 1, file);
    fclose(file);
    const char *name_end = memrchr(line, ')', length);
    return name_end ? strtoul(name_end + strlen(") S"), NULL, 10) : 0;
}

static bool descends_from(uint32_t pid, uint32_t ancestor)
{
    while (pid && pid != ancestor)
        pid = parent_of(pid);
    return pid;
}

/* Returns whether the process is a member now. */
static bool add_if_listening(struct job *job, uint32_t pid, const struct control_address *addresses,
                             size_t count)
{
    FOR_EACH (member, job)
        if (member->pid == pid)
            return true;
    for (size_t i = 0; i < count; i++) {
        struct control_connection connection;
        int error = running_connect(&addresses[i], pid, &connection);
        if (!error)
            close(connection.fd);
        if (error != ESRCH) {
            *ARRAY_PUSH(job) = (struct member){.pid = pid, .address = addresses[i]};
            return true;
        }
    }
    return false;
}

static bool add_tree(struct job *job, uint32_t root, const struct control_address *addresses,
                     size_t count)
{
    bool found = add_if_listening(job, root, addresses, count);
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        uint32_t pid = strtoul(entry->d_name, NULL, 10);
        if (pid != root && descends_from(pid, root))
            found |= add_if_listening(job, pid, addresses, count);
    }
    if (processes)
        closedir(processes);
    return found;
}

static int by_pid(const void *a, const void *b)
{
    const struct member *left = a, *right = b;
    return LARGER_FIRST(right->pid, left->pid);
}

static bool is_members(const struct job *job, const struct control_address *address)
{
    FOR_EACH (member, job)
        if (member->address.token == address->token)
            return true;
    return false;
}

static bool shares_a_gpu(const struct job *job, const struct control_address *addresses,
                         size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < i; k++)
            if (memcmp(addresses[i].gpu, addresses[k].gpu, GPU_UUID_BYTES) == 0 &&
                is_members(job, &addresses[i]) && is_members(job, &addresses[k]))
                return true;
    return false;
}

bool job_find(const char *command, const struct invocation *invocation, struct job *job)
{
    *job = (struct job){0};
    bool found = invocation->operand_count > 0;
    if (!found)
        log_error("%s takes one or more process ids, as nvidia-smi or ps shows them", command);
    struct control_address *addresses;
    size_t count = control_list(&addresses);
    for (size_t i = 0; found && i < invocation->operand_count; i++) {
        uint32_t pid = running_parse_pid(command, invocation->operands[i]);
        found = pid && add_tree(job, pid, addresses, count);
        if (pid && !found)
            running_log_no_socket(pid);
    }
    job->shares_a_gpu = shares_a_gpu(job, addresses, count);
    free(addresses);
    ARRAY_SORT(job, by_pid);
    return found;
}

void job_ask(struct member *members, size_t count, struct control_request request,
             uint64_t patience_ns)
{
    for (struct member *member = members; member < members + count; member++)
        if (!(member->error = running_connect(&member->address, member->pid, &member->connection)))
            member->error = control_request(member->connection, request);
    uint64_t deadline_ns = clock_now_ns() + patience_ns;
    for (struct member *member = members; member < members + count; member++)
        if (!member->error)
            member->error = control_await(member->connection, deadline_ns, &member->reply, NULL);
}
