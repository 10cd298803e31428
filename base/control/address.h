/* Where processes under the shim listen, and how to find them. A process has one socket for each
 * GPU that it uses, in Linux's abstract namespace, so that the name ends with the process. The name
 * tells whose it is without a connection. Any thread may call; errno may change. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { GPU_UUID_BYTES = 16 };

struct control_address {
    uint64_t
        token; /* random, and the same for all sockets of a process: nobody can take the name */
    uint32_t uid;
    uint32_t pid_namespace; /* containers can share a network namespace and have the same pids */
    uint32_t pid;           /* within that namespace */
    uint8_t gpu[GPU_UUID_BYTES];
} __attribute__((packed)); /* it travels in IPC handles */

/* Fills in the name, and returns its length for bind or connect. */
socklen_t control_socket_name(const struct control_address *address, struct sockaddr_un *name);

/* The sockets that this user may connect to. The caller frees `*out`. */
size_t control_list(struct control_address **out);

/* The pid namespace of a process, or of this one if `pid` is 0. Returns 0 if /proc won't say. */
uint32_t control_pid_namespace(uint32_t pid);

/* Whether a client that runs as `client` may use a socket of `owner`. */
static inline bool control_allows(uid_t client, uid_t owner)
{
    return client == owner || client == 0;
}
