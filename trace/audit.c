#include "trace/audit.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CAPACITY = 64,
    ANY_ARRAY = 1, /* a key that is no address */
};

struct unpaired {
    uint32_t count;
    bool in_graph; /* the driver allocates it anew at each launch */
};

struct audit audit_begin(void)
{
    return (struct audit){.unpaired = ADDR_MAP_OF(struct unpaired)};
}

void audit_clear(struct audit *audit)
{
    addr_map_clear(&audit->unpaired);
    free(audit->waiting);
    *audit = audit_begin();
}

/* We know an array by its handle and CUPTI by its address, so arrays are only counted. */
static uint64_t key_of(const struct event *event)
{
    return event->via == VIA_ARRAY ? ANY_ARRAY : event->addr;
}

/* The one event of ours that stands for each of the driver's allocations. */
static bool stands_for_driver_call(const struct event *event)
{
    if (event->via == VIA_POOL)
        return event->kind == EVENT_ALLOC;
    if (event->via == VIA_VMM || event->via == VIA_IPC || event->via == VIA_GRAPH)
        return event->kind == EVENT_MAP;
    return event->kind == EVENT_ACQUIRE;
}

static bool pair(struct audit *audit, const struct event *sighting)
{
    struct unpaired *ours = addr_map_get(&audit->unpaired, key_of(sighting));
    if (ours && !ours->in_graph && --ours->count == 0)
        addr_map_remove(&audit->unpaired, ours);
    return ours;
}

static bool make_room(struct audit *audit)
{
    if (audit->count < audit->capacity)
        return true;
    if (audit->first > audit->capacity / 2) {
        audit->count -= audit->first;
        memmove(audit->waiting, audit->waiting + audit->first, audit->count * sizeof(struct event));
        audit->first = 0;
        return true;
    }
    size_t capacity = max_u64(FIRST_CAPACITY, 2 * audit->capacity);
    struct event *grown = reallocarray(audit->waiting, capacity, sizeof *grown);
    if (grown) {
        audit->waiting = grown;
        audit->capacity = capacity;
    }
    return grown;
}

void audit_observe(struct audit *audit, const struct event *event)
{
    if (event->kind == EVENT_MISSED) {
        if (!pair(audit, event)) {
            if (!make_room(audit))
                return;
            audit->waiting[audit->count++] = *event;
        }
        audit->checked++;
    } else if (stands_for_driver_call(event)) {
        struct unpaired *ours = addr_map_put(&audit->unpaired, key_of(event));
        if (ours) {
            ours->count++;
            ours->in_graph = event->via == VIA_GRAPH;
        }
    }
}

bool audit_next_missed(struct audit *audit, uint64_t before_ns, struct event *missed)
{
    while (audit->first < audit->count && audit->waiting[audit->first].t_ns < before_ns) {
        *missed = audit->waiting[audit->first++];
        if (!pair(audit, missed))
            return true;
    }
    return false;
}
