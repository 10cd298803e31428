/* The listening sockets, one for each GPU in use, and their connections. The descriptors are in the
 * program's table, like the driver's own, so each is checked before use: the program may have
 * closed it, or put a file of its own at that number. */
#pragma once

#include "base/control/protocol.h"

/* Fills in the reply and its descriptors, which are closed once they are sent. */
typedef void request_handler(int device, const struct control_request *request,
                             struct control_reply *reply, struct control_fds *fds);

/* Starts to listen for a device, after device_init_once. Any thread, with no lock held. */
void sockets_listen(int device);

/* Any thread. */
bool sockets_are_listening(int device);

/* For the service thread: waits for up to `timeout_ns`, and answers the requests that have come. */
void sockets_serve(uint64_t timeout_ns, request_handler *handle);

void sockets_atfork_child(void);
