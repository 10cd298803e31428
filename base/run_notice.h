/* How the shim tells `mempool run` that it has seen CUDA: one datagram to a socket in the abstract
 * namespace, whose name every process of the job inherits. If nobody listens, nothing happens. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define RUN_NOTICE_VARIABLE "_MEMPOOL_RUN_NOTICE"

static inline struct sockaddr_un run_notice_address(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path + 1, name, sizeof address.sun_path - 2);
    return address;
}

/* Never blocks, and may change errno. */
static inline void run_notice_send(void)
{
    const char *name = getenv(RUN_NOTICE_VARIABLE);
    int fd = name ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0) : -1;
    if (fd < 0)
        return;
    struct sockaddr_un address = run_notice_address(name);
    sendto(fd, "", 1, MSG_NOSIGNAL, (struct sockaddr *)&address, sizeof address);
    close(fd);
}
