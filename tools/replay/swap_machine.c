#include "tools/replay/swap_machine.h"

#include "base/macros.h"
#include "base/units.h"

/* The driver's costs that a trace doesn't record, measured on an H200 with driver 580. */
#define BATCH_END_NS (250 * NS_PER_US)  /* ending a batch, without its mappings */
#define MAP_STALL_NS (1050 * NS_PER_US) /* cuMemMap waits for copies to the host */
struct call_cost {
    uint64_t device_ns;
    unsigned host_percent;   /* of the trace's best time to map host memory */
    unsigned slowed_percent; /* of either, while copies to the device fill the link */
};
static const struct call_cost map_cost = {45 * NS_PER_US, 125, 150};
static const struct call_cost unmap_cost = {25 * NS_PER_US, 27, 265};
enum { ZERO_COPY_PERCENT = 133 }; /* of the time to copy the same bytes one way */

static int reserve(void *user, uint64_t size, uint64_t *addr)
{
    (void)user, (void)size;
    *addr = GIB;
    return POOL_OK;
}

/* No barrier is needed, as for tensors, whose reuse is stream-ordered. */
static int barrier(void *user)
{
    (void)user;
    return POOL_OK;
}

static uint64_t available_bytes(void *user)
{
    const struct swap_machine *machine = user;
    return minus_or_zero(machine->capacity_bytes,
                         machine->held_bytes[ON_DEVICE] + machine->driver_bytes);
}

static struct swap_link page_link(void *user)
{
    return ((const struct swap_machine *)user)->link;
}

static uint64_t now_ns(void *user)
{
    return ((const struct swap_machine *)user)->host_ns;
}

static bool create(void *user, struct frame *frame)
{
    struct swap_machine *machine = user;
    machine->held_bytes[frame->location] += machine->page_bytes;
    return true;
}

static void destroy(void *user, const struct frame *frame)
{
    struct swap_machine *machine = user;
    machine->held_bytes[frame->location] -= machine->page_bytes;
}

static uint64_t call_ns(const struct swap_machine *machine, const struct call_cost *cost,
                        const struct frame *frame)
{
    uint64_t ns = frame->location == ON_HOST ? machine->link.host_map_ns * cost->host_percent / 100
                                             : cost->device_ns;
    return machine->link_ns[ON_DEVICE] > machine->host_ns ? ns * cost->slowed_percent / 100 : ns;
}

static bool map(void *user, uint64_t addr, const struct frame *frame, bool writable)
{
    (void)addr, (void)writable;
    struct swap_machine *machine = user;
    uint64_t ready_ns = machine->host_ns + call_ns(machine, &map_cost, frame);
    uint64_t stalled_ns = max_u64(ready_ns + MAP_STALL_NS / 2, machine->host_ns + MAP_STALL_NS);
    machine->host_ns = max_u64(ready_ns, min_u64(stalled_ns, machine->link_ns[ON_HOST]));
    return true;
}

static bool unmap(void *user, uint64_t addr, const struct frame *frame)
{
    (void)addr;
    struct swap_machine *machine = user;
    machine->host_ns += call_ns(machine, &unmap_cost, frame);
    return true;
}

static uint64_t copying_ns(const struct swap_machine *machine, uint64_t bytes)
{
    return (uint64_t)((double)bytes * (double)machine->link.copy_ns / (double)machine->page_bytes);
}

static bool copy(void *user, const struct move *move)
{
    struct swap_machine *machine = user;
    uint64_t *link_ns = &machine->link_ns[move->to->location];
    *link_ns = max_u64(*link_ns, machine->host_ns) + copying_ns(machine, move->bytes);
    machine->copied_bytes[move->to->location] += move->bytes;
    return true;
}

static bool record_event(void *user)
{
    struct swap_machine *machine = user;
    machine->event_ns = max_u64(machine->device_ns,
                                max_u64(machine->link_ns[ON_DEVICE], machine->link_ns[ON_HOST]));
    return true;
}

static bool wait_event(void *user)
{
    struct swap_machine *machine = user;
    machine->host_ns = max_u64(machine->host_ns, machine->event_ns) + BATCH_END_NS;
    machine->waits++;
    return true;
}

static void moved(void *user, const struct move *move)
{
    (void)user, (void)move;
}

const struct swap_backend swap_machine_backend = {
    reserve, barrier, available_bytes, page_link,  now_ns, create, destroy, map,
    unmap,   copy,    record_event,    wait_event, moved,
};

void swap_machine_run(struct swap_machine *machine, uint64_t host_ns, uint64_t device_ns,
                      uint64_t zero_copy_bytes)
{
    machine->host_ns += host_ns;
    uint64_t start_ns = max_u64(machine->device_ns, machine->host_ns);
    uint64_t zero_copy_ns = copying_ns(machine, zero_copy_bytes) * ZERO_COPY_PERCENT / 100;
    machine->device_ns = start_ns + device_ns + zero_copy_ns;
    for (enum location location = 0; location < LOCATIONS; location++)
        if (machine->link_ns[location] > start_ns)
            machine->link_ns[location] += zero_copy_ns;
}
