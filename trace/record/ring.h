/* A lock-free multi-producer, single-consumer ring buffer of events, from the program's threads to
 * the writer thread. The consumer works in batches and sleeps in between, so the two sides seldom
 * contend for a cache line, and only one put in RING_BATCH makes a system call. */
#pragma once

#include <stdalign.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/macros.h"
#include "base/thread.h"
#include "trace/event.h"

enum {
    RING_SLOTS = 1 << 16, /* 6 MiB: 16 ms of the busiest program */
    RING_BATCH = 1 << 13,
    RING_PREFETCH_SLOTS = 4,
    CACHE_LINE_PAIR = 128, /* processors fetch lines in pairs */
};

struct ring_slot {
    struct event event;
    _Atomic uint64_t filled; /* the position of its event plus one, once that is whole */
};

struct ring {
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t head;  /* the next position to fill */
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t tail;  /* slots before this may be filled again */
    pid_t pid;                                       /* of the process with the consumer */
    alignas(CACHE_LINE_PAIR) struct eventcount work; /* wakes the consumer */
    struct eventcount room;
    atomic_bool room_wanted;
    alignas(CACHE_LINE_PAIR) struct ring_slot slots[RING_SLOTS];
};

/* NULL if the host is out of memory. */
struct ring *ring_create(void);
void ring_destroy(struct ring *ring);

/* The slow path of ring_put. */
void ring_wait_for_room(struct ring *ring, uint64_t position);

/* The consumer read these cache lines last, so the producer's next atomic would stall on them. */
static inline void prefetch_for_write(const void *address)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)address)); /* the builtin needs a -m flag */
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Returns the event's position. Waits while the ring is full. */
ALWAYS_INLINE uint64_t ring_put(struct ring *ring, const struct event *event, uint32_t tid)
{
    uint64_t position = atomic_fetch_add_explicit(&ring->head, 1, memory_order_release);
    if (UNLIKELY(position - atomic_load_explicit(&ring->tail, memory_order_acquire) >= RING_SLOTS))
        ring_wait_for_room(ring, position);

    struct ring_slot *slot = &ring->slots[position % RING_SLOTS];
    slot->event = *event;
    slot->event.tid = tid;
    atomic_store_explicit(&slot->filled, position + 1, memory_order_release);

    struct ring_slot *ahead = &ring->slots[(position + RING_PREFETCH_SLOTS) % RING_SLOTS];
    prefetch_for_write(&ahead->event.block);
    prefetch_for_write(&ahead->filled);
    if (UNLIKELY(position % RING_BATCH == RING_BATCH - 1))
        eventcount_signal(&ring->work);
    return position;
}

/* For the consumer: the event at `position`, or NULL if its producer hasn't finished. */
static inline const struct event *ring_peek(struct ring *ring, uint64_t position)
{
    struct ring_slot *slot = &ring->slots[position % RING_SLOTS];
    bool whole = atomic_load_explicit(&slot->filled, memory_order_acquire) == position + 1;
    return whole ? &slot->event : NULL;
}

/* For the consumer: frees the slots before `position`. */
void ring_release(struct ring *ring, uint64_t position);
