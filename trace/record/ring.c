#include "trace/record/ring.h"

#include <sys/mman.h>
#include <unistd.h>

struct ring *ring_create(void)
{
    struct ring *ring =
        mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (ring == MAP_FAILED)
        return NULL;
    ring->pid = getpid();
    return ring;
}

void ring_destroy(struct ring *ring)
{
    munmap(ring, sizeof *ring);
}

void ring_wait_for_room(struct ring *ring, uint64_t position)
{
    /* A child made by a raw clone or _Fork has a copy of the ring, and no consumer. */
    if (getpid() != ring->pid)
        return;
    for (;;) {
        uint32_t seen = eventcount_read(&ring->room);
        atomic_store(&ring->room_wanted, true);
        if ((int64_t)(position - atomic_load(&ring->tail)) < RING_SLOTS)
            return;
        eventcount_signal(&ring->work);
        eventcount_wait(&ring->room, seen, EVENTCOUNT_FOREVER);
    }
}

void ring_release(struct ring *ring, uint64_t position)
{
    atomic_store(&ring->tail, position);
    if (atomic_exchange(&ring->room_wanted, false))
        eventcount_signal(&ring->room);
}
