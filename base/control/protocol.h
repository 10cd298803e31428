/* What goes over a control socket, for the shim and the command alike. A connection carries one
 * request and at most one reply, each a single SOCK_SEQPACKET message of a fixed size. Anything
 * larger travels as a descriptor. Any thread may call; no call blocks past its deadline.
 *
 * To add a request: a kind here, and a row in interpose/control/service.c. */
#pragma once

#include "base/control/address.h"
#include "base/control/pause.h"

/* Changes whenever an existing message does. */
#define CONTROL_VERSION UINT32_C(0x6d700001)

enum control_kind {
    CONTROL_TRIM,      /* release the cache on the socket's GPU */
    CONTROL_IPC_OPEN,  /* send descriptors for an exported block's chunks */
    CONTROL_IPC_CLOSE, /* the sender has unmapped them */
    CONTROL_HOLDERS,   /* EINPROGRESS until it sends a descriptor with a struct holders in it */
    CONTROL_FIGURES,   /* sends a descriptor with a struct live_figures, unless the trace is off */
    CONTROL_REFRESH,   /* EINPROGRESS, with a ticket, until the trace has the events so far */
    CONTROL_HOLD,      /* hold submissions back and drain every GPU, for a few seconds */
    CONTROL_PAUSE,     /* the same if it isn't held, and then move the memory to the host */
    CONTROL_RESUME,    /* undo either, or a sleep */
    CONTROL_KINDS
};

enum { CONTROL_MAX_FDS = 32 };

struct control_request {
    uint32_t version, kind;
    union {
        struct {
            uint32_t pinned_too;
        } trim;
        struct {
            uint32_t is_waiting; /* for the search that it asked for before */
        } holders;
        struct {
            uint64_t unix_ns; /* of the trace's start line; any other process answers ESRCH */
            uint64_t ticket;  /* 0 at first */
        } refresh;
        struct {
            uint32_t timeout_ms; /* for the drain */
            uint32_t keep_context, force;
        } pause;
        struct {
            uint64_t addr;   /* of the block, in the exporter */
            uint64_t from;   /* the first chunk to send has this offset of the block in it */
            uint64_t ticket; /* tells the importer's mappings apart */
            uint32_t serial; /* tells the block from a later one at its address */
            struct control_address importer;
        } ipc;
    };
};

struct control_trimmed {
    uint64_t released_bytes, released_pinned_bytes;
    uint64_t held_bytes;   /* afterwards, with contexts and code */
    uint64_t cached_bytes; /* of those, what work on the device kept it from releasing */
    int32_t device;        /* the process's own number for the GPU */
};

struct control_chunks {
    uint64_t all_bytes; /* of all the chunks under the block, which lie end to end */
    uint64_t block_offset, block_bytes; /* in those */
    uint64_t bytes[CONTROL_MAX_FDS];    /* one for each descriptor */
};

struct control_figures {
    uint64_t held_bytes, cached_bytes; /* only if the trace is off */
    int32_t device;
    uint32_t state;       /* enum pause_state */
    uint64_t moved_bytes; /* of this GPU, on the host during a pause or a sleep */
};

struct control_reply {
    int32_t error; /* 0, or an errno value */
    union {
        struct control_trimmed trimmed;
        struct control_chunks chunks;
        uint64_t ticket;
        struct control_figures figures;
        struct pause_outcome pause;
    };
};

struct control_fds {
    size_t count;
    int fds[CONTROL_MAX_FDS];
};

void control_close_fds(struct control_fds *fds);

/* ---- The client. Each returns 0 or an errno value. ---- */

struct control_connection {
    int fd;
    uint32_t pid; /* of the other end, in our pid namespace; 0 if it has none there */
};

/* ECONNREFUSED if nobody listens there any more, EPERM if another user does, and EAGAIN if its
 * queue stays full. */
int control_connect(const struct control_address *address, uint64_t deadline_ns,
                    struct control_connection *out);

/* Sets the version, and sends. Closes the connection if it fails. */
int control_request(struct control_connection connection, struct control_request request);

/* Returns the reply's own error, or ETIMEDOUT, and closes the connection. `fds` may be NULL, and is
 * empty after an error. */
int control_await(struct control_connection connection, uint64_t deadline_ns,
                  struct control_reply *reply, struct control_fds *fds);

/* Reads what control_attach sent. False unless that is all there is, and it has this size. */
bool control_read_attached(const struct control_fds *fds, void *data, size_t size);

/* ---- The server. None blocks. ---- */

/* EAGAIN if it hasn't come yet; EPROTO for anything but a request of this version. */
int control_read_request(int fd, struct control_request *request);

void control_write_reply(int fd, const struct control_reply *reply, const struct control_fds *fds);

/* Adds a descriptor that has a copy of `data`. Returns 0 or an errno value. */
int control_attach(struct control_fds *fds, const void *data, size_t size);

/* Who is at the other end. The uid is -1 if that can't be told. */
struct ucred control_peer(int fd);
