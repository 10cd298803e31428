#include "tools/launch/refresh.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/control/protocol.h"
#include "base/log.h"
#include "tools/alloc.h"

enum { POLL_MS = 5 };
#define REPLY_TIMEOUT_NS (3 * NS_PER_S)
#define WRITE_TIMEOUT_NS (30 * NS_PER_S)

struct asking {
    struct recorded_process *process;
    const struct control_address *address;
    struct control_connection connection;
    uint64_t ticket;
    int error; /* EINPROGRESS until the trace is written */
};

typedef ARRAY_OF(struct asking) asking_list;

static int send_request(struct asking *asking, uint64_t deadline_ns)
{
    struct control_request request = {.kind = CONTROL_REFRESH,
                                      .refresh = {asking->process->info->unix_ns, asking->ticket}};
    int error = control_connect(asking->address, deadline_ns, &asking->connection);
    error = error ? error : control_request(asking->connection, request);
    return error ? error : EINPROGRESS;
}

/* All are asked before any is awaited, so that they write side by side, and so that a stopped job
 * costs one timeout. Returns whether any is still writing. */
static bool ask_all(asking_list *all)
{
    uint64_t deadline_ns = clock_now_ns() + REPLY_TIMEOUT_NS;
    FOR_EACH (asking, all)
        if (asking->error == EINPROGRESS)
            asking->error = send_request(asking, deadline_ns);
    bool is_writing = false;
    FOR_EACH (asking, all) {
        struct control_reply reply = {0};
        if (asking->error != EINPROGRESS)
            continue;
        asking->error = control_await(asking->connection, deadline_ns, &reply, NULL);
        asking->ticket = reply.ticket;
        is_writing |= asking->error == EINPROGRESS;
    }
    return is_writing;
}

/* A trace has the pid that its process saw, as a socket's name does. The process itself checks the
 * start time, since a pid may be another container's, or reused. */
void refresh_traces(struct recorded_process *processes, size_t process_count)
{
    struct control_address *addresses;
    size_t count = control_list(&addresses);
    asking_list all = {0};
    for (struct recorded_process *process = processes; process < processes + process_count;
         process++) {
        for (size_t i = 0, first = all.count; i < count; i++) {
            bool is_wanted = addresses[i].pid == (uint32_t)process->info->pid;
            for (size_t earlier = first; earlier < all.count;
                 earlier++) /* it has one for each GPU */
                is_wanted &= all.items[earlier].address->token != addresses[i].token;
            if (is_wanted)
                *ARRAY_PUSH(&all) = (struct asking){process, &addresses[i], .error = EINPROGRESS};
        }
    }
    uint64_t deadline_ns = clock_now_ns() + WRITE_TIMEOUT_NS;
    while (ask_all(&all) && clock_now_ns() < deadline_ns)
        poll(NULL, 0, POLL_MS);
    FOR_EACH (asking, &all) {
        asking->process->may_be_running |= asking->error != ESRCH;
        asking->process->has_answered |= asking->error == 0;
        if (asking->error == EINPROGRESS || asking->error == ETIMEDOUT || asking->error == EAGAIN)
            log_error("%s %s, so its trace may lack the latest events", asking->process->label,
                      asking->error == EINPROGRESS ? "is waiting for its storage"
                                                   : "doesn't answer, and may be stopped");
    }
    free(all.items);
    free(addresses);
}
