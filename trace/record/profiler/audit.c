#include "trace/record/profiler/audit.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum { FIRST_CAPACITY = 64 };

struct unpaired {
    uint32_t count;
    bool repeats; /* one event may match several records */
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

/* Whether CUPTI has a record for this event. It reports cuMemCreate memory by its mapped address,
 * at cuMemSetAccess; and a graph's memory when that is reserved, at address 0. */
static bool expects_record(const struct event *event)
{
    if (event->via == VIA_POOL)
        return event->kind == EVENT_ALLOC;
    if (event->via == VIA_VMM || event->via == VIA_IPC)
        return event->kind == EVENT_MAP;
    return event->kind == EVENT_ACQUIRE && !(event->flags & FLAG_HIT);
}

static bool pair(struct audit *audit, const struct event *record)
{
    struct unpaired *ours = addr_map_get(&audit->unpaired, record->addr);
    if (!ours)
        return false;
    audit->unpaired_arrays -= record->via == VIA_ARRAY && audit->unpaired_arrays;
    ours->count -= ours->count > 0;
    if (ours->count == 0 && !ours->repeats)
        addr_map_remove(&audit->unpaired, ours);
    return true;
}

/* CUPTI reports a mipmapped array as its levels, by handles that we never see. */
static bool may_be_mipmap_level(const struct audit *audit, const struct event *record)
{
    return record->via == VIA_ARRAY && audit->unpaired_arrays > 0;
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
    return GROW_TO_HOLD(audit->waiting, audit->capacity, audit->count, FIRST_CAPACITY);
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
    } else if (expects_record(event)) {
        struct unpaired *ours = addr_map_put(&audit->unpaired, event->addr);
        if (ours) {
            ours->count++;
            ours->repeats = event->kind == EVENT_MAP || event->via == VIA_GRAPH;
            audit->unpaired_arrays += event->via == VIA_ARRAY;
        }
    }
}

bool audit_next_missed(struct audit *audit, uint64_t before_ns, struct event *missed)
{
    while (audit->first < audit->count && audit->waiting[audit->first].t_ns < before_ns) {
        *missed = audit->waiting[audit->first++];
        if (!pair(audit, missed) && !may_be_mipmap_level(audit, missed))
            return true;
    }
    return false;
}
