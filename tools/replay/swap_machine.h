/* A timing model of the hardware, as a backend for the swapping arena: a host that runs ahead, one
 * queue of work on the device, and a full-duplex link. It keeps time and counts bytes, and holds no
 * data. One thread at a time. */
#pragma once

#include "pool/swap/swap.h"

struct swap_machine {
    uint64_t page_bytes;
    struct swap_link link;
    uint64_t capacity_bytes; /* on the device */

    uint64_t driver_bytes; /* of that, allocated from the driver and not by the arena */
    uint64_t held_bytes[LOCATIONS];
    uint64_t host_ns, device_ns, link_ns[LOCATIONS]; /* when each is next free */
    uint64_t event_ns;                               /* when the latest event completes */
    uint64_t copied_bytes[LOCATIONS], waits;         /* since the caller last cleared them */
};

/* `user` is a struct swap_machine. */
extern const struct swap_backend swap_machine_backend;

/* Submits work that takes these times with resident pages, and accesses some bytes zero-copy. */
void swap_machine_run(struct swap_machine *machine, uint64_t host_ns, uint64_t device_ns,
                      uint64_t zero_copy_bytes);
