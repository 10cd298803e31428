#include "interpose/memory/driver_objects.h"

#include <stdlib.h>

#include "pool/size_class.h"

struct charge {
    uint64_t bytes;
    struct origin origin;
    enum via via;
};

/* For memory that no handle stands for: local memory, and code that was loaded on first use. */
struct listed_charge {
    struct listed_charge *older;
    struct charge charge;
};

/* What the driver has taken for one kind of object in one context. */
struct slabs {
    uint64_t bytes, spare_bytes; /* all, and the part that no live object is charged */
    uint64_t objects, most_objects;
};

struct charges {
    struct addr_map by_handle; /* of struct charge */
    struct listed_charge *newest;
    struct slabs slabs[VIAS];
};

static struct addr_map by_context = ADDR_MAP_OF(struct charges); /* by the context's id */

static void record(struct context *context, enum event_kind kind, struct charge charge)
{
    if (charge.bytes == 0)
        return;
    uint64_t change = kind == EVENT_CODE ? charge.bytes : -charge.bytes;
    context->driver_bytes += change;
    devices[context->device].driver_bytes += change;
    struct event event = call_event(&(struct call){.origin = charge.origin}, kind, clock_now_ns());
    event.dur_ns = 0;
    event.addr = (uintptr_t)context->handle;
    event.device = context->device;
    event.size = charge.bytes;
    event.via = charge.via;
    recorder_put(&event);
}

static void set_spare(struct context *context, struct slabs *slabs, uint64_t bytes)
{
    record(context, bytes > slabs->spare_bytes ? EVENT_CODE : EVENT_CODE_FREE,
           (struct charge){distance(bytes, slabs->spare_bytes), .via = VIA_POOL});
    slabs->spare_bytes = bytes;
}

/* What a new object is charged: an equal share, but a module or a large object its own size. */
static uint64_t share_of_slabs(struct slabs *slabs, enum via via, uint64_t grown_bytes)
{
    slabs->bytes += grown_bytes;
    slabs->most_objects = max_u64(slabs->most_objects, ++slabs->objects);
    if (via == VIA_MODULE || grown_bytes > DRIVER_PAGE_BYTES)
        return grown_bytes;
    return min_u64(slabs->bytes / slabs->most_objects, slabs->spare_bytes + grown_bytes);
}

static void add_object(struct context *context, struct charges *charges, uintptr_t handle,
                       struct charge charge)
{
    struct charge *entry = addr_map_put(&charges->by_handle, handle);
    if (!entry)
        return;
    struct slabs *slabs = &charges->slabs[charge.via];
    uint64_t available_bytes = slabs->spare_bytes + charge.bytes;
    charge.bytes = share_of_slabs(slabs, charge.via, charge.bytes);
    *entry = charge;
    set_spare(context, slabs, available_bytes - charge.bytes);
    record(context, EVENT_CODE, charge);
}

void driver_objects_add(struct context *context, const struct call *call, enum via via,
                        uintptr_t handle, uint64_t bytes)
{
    struct charges *charges = addr_map_put(&by_context, context->id);
    if (!charges)
        return;
    if (!charges->by_handle.slot_words)
        charges->by_handle = ADDR_MAP_OF(struct charge);
    struct charge charge = {bytes, call->origin, via};
    if (handle) {
        add_object(context, charges, handle, charge);
        return;
    }
    struct listed_charge *listed = bytes ? malloc(sizeof *listed) : NULL;
    if (listed) {
        *listed = (struct listed_charge){charges->newest, charge};
        charges->newest = listed;
        record(context, EVENT_CODE, charge);
    }
}

void driver_objects_remove(uintptr_t handle)
{
    for (struct context *context = contexts; context; context = context->next) {
        struct charges *charges = addr_map_get(&by_context, context->id);
        struct charge *charge = charges ? addr_map_get(&charges->by_handle, handle) : NULL;
        if (!charge)
            continue;
        struct slabs *slabs = &charges->slabs[charge->via];
        slabs->objects--;
        record(context, EVENT_CODE_FREE, *charge);
        set_spare(context, slabs, slabs->spare_bytes + charge->bytes);
        addr_map_remove(&charges->by_handle, charge);
        return;
    }
}

/* The driver doesn't say which charge it released. Assume the newest of that size, or of any. */
static struct listed_charge **find_released(struct charges *charges, enum via via, uint64_t bytes)
{
    struct listed_charge **best = NULL;
    for (struct listed_charge **link = &charges->newest; *link; link = &(*link)->older) {
        if ((*link)->charge.via != via)
            continue;
        if ((*link)->charge.bytes == bytes)
            return link;
        best = best ? best : link;
    }
    return best;
}

void driver_objects_release(struct context *context, enum via via, uint64_t bytes)
{
    struct charges *charges = addr_map_get(&by_context, context->id);
    if (!charges)
        return;
    struct slabs *slabs = &charges->slabs[via];
    uint64_t from_spare = min_u64(bytes, slabs->spare_bytes);
    set_spare(context, slabs, slabs->spare_bytes - from_spare);
    slabs->bytes -= from_spare;
    bytes -= from_spare;

    for (struct listed_charge **link; bytes && (link = find_released(charges, via, bytes));) {
        struct listed_charge *listed = *link;
        struct charge part = listed->charge;
        part.bytes = min_u64(part.bytes, bytes);
        record(context, EVENT_CODE_FREE, part);
        bytes -= part.bytes;
        listed->charge.bytes -= part.bytes;
        if (listed->charge.bytes == 0) {
            *link = listed->older;
            free(listed);
        }
    }
}

/* The search for the charge that an excess came from: most likely the smallest that covers it, or
 * else the largest. */
struct suspect {
    uint64_t excess_bytes;
    uint64_t *bytes;
    struct context *context;
    struct slabs *slabs;   /* that count the bytes too, if any */
    struct charge *charge; /* NULL for the slabs' spare bytes */
};

static void consider(struct suspect *best, struct context *context, struct slabs *slabs,
                     struct charge *charge)
{
    uint64_t *bytes = charge ? &charge->bytes : &slabs->spare_bytes;
    uint64_t best_bytes = best->bytes ? *best->bytes : 0;
    if (best_bytes >= best->excess_bytes ? *bytes >= best->excess_bytes && *bytes < best_bytes
                                         : *bytes > best_bytes)
        *best = (struct suspect){best->excess_bytes, bytes, context, slabs, charge};
}

static struct suspect find_suspect(int device, uint64_t excess_bytes)
{
    struct suspect best = {.excess_bytes = excess_bytes};
    for (struct context *context = contexts; context; context = context->next) {
        struct charges *charges = addr_map_get(&by_context, context->id);
        if (!charges || context->device != device)
            continue;
        for (enum via via = 0; via < VIAS; via++)
            consider(&best, context, &charges->slabs[via], NULL);
        for (struct listed_charge *listed = charges->newest; listed; listed = listed->older)
            consider(&best, context, NULL, &listed->charge);
        size_t cursor = 0;
        for (struct charge *charge; (charge = addr_map_next(&charges->by_handle, &cursor));)
            consider(&best, context, &charges->slabs[charge->via], charge);
    }
    return best;
}

/* One charge at a time, since each search reads them all. Later readings find what is left. */
void driver_objects_take_back(int device, uint64_t bytes)
{
    struct suspect suspect = find_suspect(device, bytes);
    if (!suspect.bytes)
        return;
    struct charge part = suspect.charge ? *suspect.charge : (struct charge){.via = VIA_POOL};
    part.bytes = min_u64(*suspect.bytes, bytes);
    record(suspect.context, EVENT_CODE_FREE, part);
    *suspect.bytes -= part.bytes;
    if (suspect.slabs)
        suspect.slabs->bytes -= part.bytes;
}

void driver_objects_teardown(struct context *context)
{
    struct charges *charges = addr_map_get(&by_context, context->id);
    if (!charges)
        return;
    size_t cursor = 0;
    for (const struct charge *charge; (charge = addr_map_next(&charges->by_handle, &cursor));)
        record(context, EVENT_CODE_FREE, *charge);
    addr_map_clear(&charges->by_handle);
    for (enum via via = 0; via < VIAS; via++)
        driver_objects_release(context, via, UINT64_MAX);
    addr_map_remove(&by_context, charges);
}

void driver_objects_atfork_child(void)
{
    by_context = ADDR_MAP_OF(struct charges);
}
