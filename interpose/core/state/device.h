/* Per-device accounts: what the process holds, and admission under MEMPOOL_LIMIT. Under the shim's
 * lock unless noted. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"
#include "pool/pool.h"
#include "trace/event.h"

struct device {
    _Alignas(CACHE_LINE_BYTES) struct pool_budget budget;
    uint64_t held_bytes;     /* what the trace calls held */
    uint64_t admitted_bytes; /* being asked of the driver right now; counts towards the limit */
    uint64_t driver_bytes;   /* contexts and their code */
    uint64_t packed_cached_bytes; /* in cached blocks that share pages; see pages.h */
    uint64_t idle_pages;          /* such pages with no live block */

    /* Memory that the driver may have although it isn't held, such as a block on its way back, is
     * added to the first when that begins and to the second when it ends. Both only grow, so that a
     * reading of NVML can tell what went during it. They need no lock. */
    _Atomic uint64_t doubted_bytes, settled_bytes;

    /* From the latest readings of NVML; see nvml.c. */
    uint64_t remainder_bytes, excess_bytes;
    unsigned excess_readings;

    /* For a pause, which reads them without the lock. */
    _Atomic uint64_t evicted_bytes; /* of `held_bytes`, on the host */
    atomic_uint admissions;         /* ever */

    unsigned releasing; /* threads that are giving cached memory back right now */
    bool known;
    atomic_bool has_socket; /* the control socket, which IPC on the arena needs */
    uint8_t uuid[16];

    int primary_retains; /* under `lifetime` */
    /* Held, without the shim's lock, around retain, release and reset of the primary context. The
     * driver runs those one at a time too; we need its order to know which release was the last. */
    pthread_mutex_t lifetime;
};

extern struct device devices[MAX_DEVICES];

/* Counts the cuMemFree and cuMemUnmap calls with which any thread has released cached memory. */
extern atomic_uint releases_done;

/* The program's frees that the driver may have carried out, but that are still counted as held. */
extern atomic_uint frees_in_flight;

/* Stands in for a device in the accounts of pinned memory. */
extern struct device pinned_host;

static inline bool device_in_range(int ordinal)
{
    return ordinal >= 0 && ordinal < MAX_DEVICES;
}

static inline struct device *device_at(int ordinal)
{
    return ordinal == NO_DEVICE ? &pinned_host : &devices[ordinal];
}

/* Reads the device's size and identity, once. False if there is no such device. Takes the lock. */
bool device_init_once(int ordinal);

/* The device of the thread's context, or NO_DEVICE. Needs no lock. */
int device_current(void);

/* What the limit still allows. */
uint64_t device_headroom(int ordinal);

/* Counts `bytes` towards the limit while the driver is asked for them, until device_end_admission.
 * False if they don't fit. */
bool device_admit(int ordinal, uint64_t bytes);
void device_end_admission(int ordinal, uint64_t bytes);

/* What the driver has free on the thread's current device; 0 if it won't say. Needs no lock. */
uint64_t device_free_bytes(void);

void devices_atfork_child(void);
