#include "base/control/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

enum { CONNECT_RETRY_MS = 5, OVERFLOW_UID = 65534 };

union fd_buffer {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(CONTROL_MAX_FDS * sizeof(int))];
};

void control_close_fds(struct control_fds *fds)
{
    while (fds->count > 0)
        close(fds->fds[--fds->count]);
}

/* Only the initial user namespace maps all 2^32 - 1 ids. */
static bool every_uid_is_mapped(void)
{
    char line[64] = "";
    FILE *map = fopen("/proc/self/uid_map", "re");
    bool all = map && fgets(line, sizeof line, map) && strstr(line, " 4294967295");
    if (map)
        fclose(map);
    return all;
}

/* In a user namespace every unmapped user appears as the overflow uid, which is also "nobody". */
struct ucred control_peer(int fd)
{
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
        (peer.uid == OVERFLOW_UID && !every_uid_is_mapped()))
        peer.uid = (uid_t)-1;
    return peer;
}

int control_connect(const struct control_address *address, uint64_t deadline_ns,
                    struct control_connection *out)
{
    struct sockaddr_un name;
    socklen_t size = control_socket_name(address, &name);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return errno;
    int error;
    while ((error = connect(fd, (struct sockaddr *)&name, size) == 0 ? 0 : errno) == EAGAIN &&
           clock_now_ns() < deadline_ns)
        poll(NULL, 0, CONNECT_RETRY_MS);

    struct ucred peer = control_peer(fd);
    if (!error && (peer.uid != address->uid || !control_allows(geteuid(), peer.uid)))
        error = EPERM;
    if (error)
        close(fd);
    bool same_namespace = address->pid_namespace == control_pid_namespace(0);
    *out = (struct control_connection){fd, same_namespace ? address->pid : (uint32_t)peer.pid};
    return error;
}

int control_request(struct control_connection connection, struct control_request request)
{
    request.version = CONTROL_VERSION;
    if (send(connection.fd, &request, sizeof request, MSG_NOSIGNAL) == sizeof request)
        return 0;
    int error = errno;
    close(connection.fd);
    return error;
}

static int read_reply(int fd, struct control_reply *reply, struct control_fds *fds)
{
    union fd_buffer buffer;
    struct msghdr message = {.msg_iov = &(struct iovec){reply, sizeof *reply},
                             .msg_iovlen = 1,
                             .msg_control = &buffer,
                             .msg_controllen = sizeof buffer};
    ssize_t size = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return errno;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS) {
        fds->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fds, CMSG_DATA(header), fds->count * sizeof(int));
    }
    if (size != sizeof *reply || message.msg_flags & MSG_TRUNC)
        return size == 0 ? ECONNRESET : EPROTO;
    if (message.msg_flags & MSG_CTRUNC)
        return EMFILE;
    return reply->error == EAGAIN ? EPROTO : reply->error;
}

int control_await(struct control_connection connection, uint64_t deadline_ns,
                  struct control_reply *reply, struct control_fds *fds)
{
    struct control_fds received = {0};
    int error;
    while ((error = read_reply(connection.fd, reply, &received)) == EAGAIN) {
        uint64_t left_ns = minus_or_zero(deadline_ns, clock_now_ns());
        if (left_ns == 0)
            break;
        poll(&(struct pollfd){.fd = connection.fd, .events = POLLIN}, 1,
             (int)(left_ns / NS_PER_MS + 1));
    }
    close(connection.fd);
    if (error || !fds)
        control_close_fds(&received);
    if (fds)
        *fds = received;
    return error == EAGAIN ? ETIMEDOUT : error;
}

/* Only a file in memory has seals; reading any other could block. */
bool control_read_attached(const struct control_fds *fds, void *data, size_t size)
{
    struct stat status;
    return fds->count == 1 && fcntl(fds->fds[0], F_GET_SEALS) >= 0 &&
           fstat(fds->fds[0], &status) == 0 && (size_t)status.st_size == size &&
           pread(fds->fds[0], data, size, 0) == (ssize_t)size;
}

int control_attach(struct control_fds *fds, const void *data, size_t size)
{
    int fd = memfd_create("mempool-reply", MFD_CLOEXEC);
    if (fd < 0)
        return errno;
    fds->fds[fds->count++] = fd;
    return write(fd, data, size) == (ssize_t)size ? 0 : ENOSPC;
}

/* With no room given for them, the kernel closes any descriptors that came along. */
int control_read_request(int fd, struct control_request *request)
{
    ssize_t size = recv(fd, request, sizeof *request, MSG_DONTWAIT | MSG_TRUNC);
    if (size < 0)
        return errno;
    return size == sizeof *request && request->version == CONTROL_VERSION ? 0 : EPROTO;
}

void control_write_reply(int fd, const struct control_reply *reply, const struct control_fds *fds)
{
    union fd_buffer buffer = {.bytes = {0}};
    size_t fd_bytes = fds->count * sizeof(int);
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)reply, sizeof *reply},
                             .msg_iovlen = 1,
                             .msg_control = &buffer,
                             .msg_controllen = fd_bytes ? CMSG_SPACE(fd_bytes) : 0};
    buffer.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(buffer.bytes + CMSG_LEN(0), fds->fds, fd_bytes);
    sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}
