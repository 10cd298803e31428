/* A job: the processes under the shim that the operands name, with all their descendants, so that a
 * launcher's pid stands for its ranks. Requests go to all of them side by side. */
#pragma once

#include "tools/alloc.h"
#include "tools/launch/running.h"

struct member {
    uint32_t pid;
    struct control_address address; /* any one of its sockets */
    struct control_connection connection;
    int error; /* of the latest request: 0 or an errno value */
    struct control_reply reply;
};

struct job {
    struct member *items; /* by pid; the caller frees it */
    size_t count, capacity;
    bool shares_a_gpu; /* two of its members use the same one */
};

/* False, after a line on stderr, unless every operand has at least one such process. */
bool job_find(const char *command, const struct invocation *invocation, struct job *job);

/* Sends the request to `count` members, and then waits for each reply. */
void job_ask(struct member *members, size_t count, struct control_request request,
             uint64_t patience_ns);
