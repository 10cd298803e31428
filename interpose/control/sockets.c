#include "interpose/control/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "interpose/core/state/device.h"
#include "interpose/process/neighbours.h"

enum {
    MAX_CLIENTS = 16, /* that have connected and not yet sent; the oldest makes way for one more */
    /* Clear of the numbers that a program expects its next open to get, such as 0 to 2. */
    LOWEST_FD = 48,
    NO_DESCRIPTORS_PAUSE_MS = 50,
};

#define CLIENT_TIMEOUT_NS (10 * NS_PER_S)

struct socket {
    int fd; /* 0 if there is none */
    int device;
    dev_t file_system;
    ino_t inode;
    uint64_t since_ns;
};

/* Not the shim's lock: during a pause, its holder may be blocked in the driver until the service
 * thread has heard the request to resume. */
static pthread_mutex_t listeners_lock = PTHREAD_MUTEX_INITIALIZER;
static struct socket listeners[MAX_DEVICES];
static struct socket clients[MAX_CLIENTS]; /* the service thread's */

/* Takes over `fd`, which may be -1. */
static struct socket adopt(int fd, int device)
{
    struct stat status;
    if (fd >= 0 && fd < LOWEST_FD) {
        int low = fd;
        fd = fcntl(low, F_DUPFD_CLOEXEC, LOWEST_FD);
        close(low);
    }
    if (fd < 0 || fstat(fd, &status) != 0)
        return (struct socket){0};
    return (struct socket){fd, device, status.st_dev, status.st_ino, clock_now_ns()};
}

static bool socket_is_ours(const struct socket *socket)
{
    struct stat status;
    return socket->fd && fstat(socket->fd, &status) == 0 && status.st_dev == socket->file_system &&
           status.st_ino == socket->inode;
}

static void drop(struct socket *socket)
{
    if (socket_is_ours(socket))
        close(socket->fd);
    *socket = (struct socket){0};
}

void sockets_listen(int device)
{
    struct control_address address = own_address(devices[device].uuid);
    struct sockaddr_un name;
    socklen_t size = control_socket_name(&address, &name);
    struct socket *listener = &listeners[device];
    pthread_mutex_lock(&listeners_lock);
    if (!socket_is_ours(listener)) {
        *listener =
            adopt(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), device);
        if (!listener->fd || bind(listener->fd, (struct sockaddr *)&name, size) != 0 ||
            listen(listener->fd, SOMAXCONN) != 0)
            drop(listener);
    }
    bool listening = listener->fd;
    devices[device].has_socket = listening;
    pthread_mutex_unlock(&listeners_lock);
    if (!listening)
        log_debug("can't open the control socket of device %d", device);
}

bool sockets_are_listening(int device)
{
    pthread_mutex_lock(&listeners_lock);
    bool listening = listeners[device].fd;
    pthread_mutex_unlock(&listeners_lock);
    return listening;
}

static void answer(struct socket *client, request_handler *handle)
{
    struct control_request request;
    int error = socket_is_ours(client) ? control_read_request(client->fd, &request) : EBADF;
    if (error == EAGAIN)
        return;
    struct control_reply reply;
    memset(&reply, 0, sizeof reply); /* padding too, since it is sent */
    struct control_fds fds = {0};
    if (error)
        reply.error = error;
    else
        handle(client->device, &request, &reply, &fds);
    if (socket_is_ours(client))
        control_write_reply(client->fd, &reply, &fds);
    control_close_fds(&fds);
    drop(client);
}

static void admit(const struct socket *listener, request_handler *handle)
{
    int fd = socket_is_ours(listener) ? accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        poll(NULL, 0, NO_DESCRIPTORS_PAUSE_MS); /* the listener stays readable */
    struct socket client = adopt(fd, listener->device);
    if (client.fd && control_allows(control_peer(client.fd).uid, geteuid()))
        answer(&client, handle);
    else
        drop(&client);
    if (!client.fd)
        return;

    struct socket *oldest = clients;
    for (struct socket *other = clients; other < clients + MAX_CLIENTS; other++)
        if (other->since_ns < oldest->since_ns)
            oldest = other;
    drop(oldest);
    *oldest = client;
}

/* Copies the listeners that are open, and opens again those that the program has closed. */
static size_t tend_listeners(struct socket *out)
{
    size_t count = 0;
    pthread_mutex_lock(&listeners_lock);
    for (const struct socket *listener = listeners; listener < listeners + MAX_DEVICES; listener++)
        if (listener->fd)
            out[count++] = *listener;
    pthread_mutex_unlock(&listeners_lock);
    for (size_t i = 0; i < count; i++) {
        if (!socket_is_ours(&out[i])) {
            sockets_listen(out[i].device);
            pthread_mutex_lock(&listeners_lock);
            out[i] = listeners[out[i].device];
            pthread_mutex_unlock(&listeners_lock);
        }
    }
    return count;
}

static struct pollfd readable(const struct socket *socket)
{
    return (struct pollfd){.fd = socket->fd ? socket->fd : -1, .events = POLLIN};
}

void sockets_serve(uint64_t timeout_ns, request_handler *handle)
{
    struct socket open[MAX_DEVICES];
    struct pollfd polled[MAX_CLIENTS + MAX_DEVICES];
    size_t count = tend_listeners(open);
    for (size_t i = 0; i < MAX_CLIENTS; i++) {
        if (clock_now_ns() - clients[i].since_ns > CLIENT_TIMEOUT_NS)
            drop(&clients[i]);
        polled[i] = readable(&clients[i]);
    }
    for (size_t i = 0; i < count; i++)
        polled[MAX_CLIENTS + i] = readable(&open[i]);

    int timeout_ms = (int)(timeout_ns / NS_PER_MS + 1);
    if (poll(polled, MAX_CLIENTS + count, timeout_ms) < 0)
        poll(NULL, 0, timeout_ms); /* the limit on descriptors is below their number */
    for (size_t i = 0; i < MAX_CLIENTS; i++)
        if (polled[i].revents)
            answer(&clients[i], handle);
    for (size_t i = 0; i < count; i++)
        if (polled[MAX_CLIENTS + i].revents)
            admit(&open[i], handle);
}

void sockets_atfork_child(void)
{
    listeners_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (size_t i = 0; i < MAX_DEVICES; i++)
        drop(&listeners[i]);
    for (size_t i = 0; i < MAX_CLIENTS; i++)
        drop(&clients[i]);
}
