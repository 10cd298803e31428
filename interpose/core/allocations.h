/* The table of every allocation that the driver has given this process, and their trace events.
 * Under the shim's lock; a pointer to an entry is valid until the table next changes.
 *
 * cuMemFree is called with no lock held, so another thread can be given the same address and get
 * here first. That thread then records the free, and the trace keeps its true order. */
#pragma once

#include "base/macros.h"
#include "interpose/core/state/arena_ranges.h"
#include "interpose/process/call.h"

enum allocation_state {
    STATE_LIVE,
    STATE_FREEING, /* pooled, and a thread is waiting for the device in order to free it */
    STATE_CACHED,  /* the pool's, not the program's */
};

struct allocation {
    uint64_t size;            /* asked for */
    uint64_t held_bytes;      /* what it takes from the device; 0 if that is counted elsewhere */
    struct context *context;  /* it dies with this; NULL if it outlives contexts */
    struct driver_page *page; /* NULL unless the driver packs it with others */
    union {
        struct block *block;     /* if pooled */
        struct {                 /* if not */
            uint32_t references; /* how many frees, closes or unmaps it takes to end it */
            uint32_t stack;      /* as in struct block */
        };
    };
    uint32_t serial; /* tells it from a later allocation at the same address */
    int8_t device;
    uint8_t memory : 2; /* enum memory_kind */
    uint8_t via : 3;
    uint8_t state : 2;
    uint8_t pooled : 1;
    uint8_t source : 4;      /* if pooled: the index in its context's sources */
    uint8_t exported : 1;    /* shared by IPC or RDMA, so never reused (rule 7) */
    uint8_t sync_memops : 1; /* the pointer attribute, for an arena block */
};

/* The driver's handles could have the same values as addresses, so they are kept apart. */
enum key_space { BY_ADDRESS, BY_HANDLE, KEY_SPACES };

struct allocation_table {
    _Alignas(CACHE_LINE_BYTES) struct addr_map entries;
    uint32_t next_serial;
};

/* Entries come and go in the first under all locks. An arena's do at every hit and free, so each
 * device has a table for those, under its own lock. */
extern HIDDEN struct allocation_table driver_allocations[KEY_SPACES],
    arena_allocations[MAX_DEVICES];

static inline struct allocation_table *allocation_table_for(enum key_space space, uint64_t key)
{
    const struct arena_range *range = space == BY_ADDRESS ? arena_range_of(key) : NULL;
    return range ? &arena_allocations[range->device] : &driver_allocations[space];
}

static inline struct allocation *allocation_at(enum key_space space, uint64_t key)
{
    return addr_map_get(&allocation_table_for(space, key)->entries, key);
}

/* Takes the lock that guards the entry at `addr`, or some lock if there is none. */
static inline struct allocation *allocation_lock(uint64_t addr)
{
    shim_lock_any();
    for (;;) {
        const struct arena_range *range = arena_range_of(addr);
        struct allocation *entry =
            range ? NULL : addr_map_get(&driver_allocations[BY_ADDRESS].entries, addr);
        if (!range && !entry)
            return NULL;
        int device = range ? range->device : entry->device;
        if (LIKELY(shim_lock_covers(device)))
            return range ? addr_map_get(&arena_allocations[device].entries, addr) : entry;
        shim_lock_switch(device);
    }
}

/* The entry, if it is still the one that had `serial` before the lock was dropped. */
static inline struct allocation *allocation_again(enum key_space space, uint64_t key,
                                                  uint32_t serial)
{
    struct allocation *entry = allocation_at(space, key);
    return entry && entry->serial == serial ? entry : NULL;
}

/* Enters what the driver has just given, and records its `held_bytes` as acquired. NULL if the host
 * is out of memory. */
struct allocation *allocation_add(uint64_t key, const struct allocation *given);

/* For an address that the driver has just given, and that gets no entry. */
void allocation_retire_stale(uint64_t addr);

/* The same for a range that an arena has just reserved. Linear in the number of entries. */
void allocations_retire_stale_in(struct range range);

/* The program now has it, or no longer has it. `call` is NULL if that isn't this thread's doing. */
void allocation_record_alloc(const struct allocation *entry, const struct call *call,
                             uint64_t end_ns);
void allocation_record_free(const struct allocation *entry, const struct call *call,
                            uint64_t end_ns);

/* It is gone from the driver: records its free, if it was live, and its release. */
void allocation_retire(struct allocation *entry, const struct call *call);

/* Drops one reference to an entry that isn't pooled, and retires it with the last. */
void allocation_unreference(struct allocation *entry, const struct call *call);

/* The entry of the arena block that `addr` points into, or NULL. */
struct allocation *allocation_in_arena_around(uint64_t addr);

/* An arena's block has an entry only while it is live, and its memory is counted by the chunk. */
static inline bool allocation_is_in_arena(const struct allocation *entry)
{
    return entry->pooled && entry->held_bytes == 0;
}

static inline bool allocation_is_plain_device_block(const struct allocation *entry)
{
    return entry->memory == MEMORY_DEVICE && entry->via == VIA_MALLOC;
}

static inline struct allocation_table *allocation_table_of(const struct allocation *entry)
{
    if (allocation_is_in_arena(entry))
        return &arena_allocations[entry->device];
    return &driver_allocations[entry->via == VIA_VMM || entry->via == VIA_ARRAY ? BY_HANDLE
                                                                                : BY_ADDRESS];
}

/* The entry for a block that the source's pool has handed out. NULL, with the block back in the
 * pool, if the host is out of memory. */
struct allocation *allocation_take_from_pool(struct source *source, struct block *block,
                                             uint64_t now_ns);

/* As pool_free, after the free is recorded. May drop the lock. */
void allocation_return_to_pool(struct allocation *entry, bool idle, uint64_t now_ns);

/* A live pooled block becomes a plain allocation of the driver's. */
void allocation_leave_pool(struct allocation *entry);

/* Records a change in what is held at `addr`, and keeps the device's total. */
void held_change(enum event_kind kind, const struct allocation *what, uint64_t addr,
                 uint64_t bytes);

void allocations_teardown(const struct context *context);
void allocations_atfork_child(void);
