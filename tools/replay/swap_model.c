#include "tools/replay/swap_model.h"

#include <stdlib.h>

#include "pool/size_class.h"
#include "pool/swap/swap.h"

/* A replay tells how much a job needs, and has no cap of its own. */
#define HOST_BYTES (1024 * GIB)

/* What a trace doesn't say of the driver, from an H200 with driver 580. */
#define DRAIN_NS (200 * NS_PER_US) /* fitted: all that an exchange costs but its mappings */
#define DEVICE_BIND_NS (37 * NS_PER_US)
#define DEVICE_UNBIND_NS (22 * NS_PER_US)
#define BUSY_LINK_BIND_NS (1050 * NS_PER_US) /* the least, while a copy runs */
enum { HOST_UNBINDS_PER_BIND = 5 };

struct machine {
    const struct options *options;
    struct pool *pool;
    struct pool_budget budget;
    uint64_t page_bytes, host_bind_ns;
    double ns_per_byte;

    uint64_t held_bytes[SIDES], outside_bytes;
    uint64_t host_ns, device_ns, link_ns[SIDES]; /* when each is next free */
    struct addr_map blocks;                      /* of struct block *, by key */
    ARRAY_OF(uint64_t) named;

    uint64_t position;
    bool in_step; /* the program has kept to the pattern since `step` began */
    uint64_t step_start_ns;
    struct swap_step step;
    ARRAY_OF(struct swap_step) steps;
    struct swap_prediction prediction;
};

static int reserve(void *user, uint64_t size, uint64_t *addr)
{
    (void)user, (void)size;
    *addr = GIB;
    return POOL_OK;
}

static uint64_t device_room(void *user)
{
    const struct machine *machine = user;
    uint64_t capacity_bytes = machine->budget.capacity_bytes;
    uint64_t usable = capacity_bytes - capacity_bytes / 100 * machine->options->reserve_percent;
    return minus_or_zero(min_u64(usable, machine->options->limit_bytes),
                         machine->held_bytes[ON_DEVICE] + machine->outside_bytes);
}

static bool create(void *user, struct frame *frame)
{
    struct machine *machine = user;
    machine->held_bytes[frame->side] += machine->page_bytes;
    return true;
}

static void destroy(void *user, const struct frame *frame)
{
    struct machine *machine = user;
    machine->held_bytes[frame->side] -= machine->page_bytes;
}

static uint64_t link_free_ns(const struct machine *machine)
{
    return max_u64(machine->link_ns[ON_DEVICE], machine->link_ns[ON_HOST]);
}

static bool bind(void *user, uint64_t addr, const struct frame *frame, bool writable)
{
    (void)addr, (void)writable;
    struct machine *machine = user;
    uint64_t held_up_ns =
        min_u64(minus_or_zero(link_free_ns(machine), machine->host_ns), BUSY_LINK_BIND_NS);
    machine->host_ns +=
        max_u64(held_up_ns, frame->side == ON_HOST ? machine->host_bind_ns : DEVICE_BIND_NS);
    return true;
}

static bool unbind(void *user, uint64_t addr, const struct frame *frame)
{
    (void)addr;
    struct machine *machine = user;
    machine->host_ns +=
        frame->side == ON_HOST ? machine->host_bind_ns / HOST_UNBINDS_PER_BIND : DEVICE_UNBIND_NS;
    return true;
}

static bool copy(void *user, const struct move *move)
{
    struct machine *machine = user;
    uint64_t *link_ns = &machine->link_ns[move->to->side];
    *link_ns = max_u64(*link_ns, machine->host_ns) +
               (uint64_t)((double)move->bytes * machine->ns_per_byte);
    *(move->to->side == ON_HOST ? &machine->step.out_bytes : &machine->step.in_bytes) +=
        move->bytes;
    return true;
}

static bool drain(void *user)
{
    struct machine *machine = user;
    machine->host_ns =
        max_u64(machine->host_ns, max_u64(machine->device_ns, link_free_ns(machine))) + DRAIN_NS;
    machine->step.drains++;
    return true;
}

static void moved(void *user, const struct move *move)
{
    (void)user, (void)move;
}

/* Every free is idle, so nothing calls for a barrier. */
static const struct swap_backend modelled = {reserve, NULL,   device_room, create, destroy,
                                             bind,    unbind, copy,        drain,  moved};

static void end_step(struct machine *machine)
{
    uint64_t now_ns = max_u64(machine->host_ns, machine->device_ns);
    machine->step.ns = now_ns - machine->step_start_ns;
    if (machine->in_step)
        *ARRAY_PUSH(&machine->steps) = machine->step;
    else
        free(machine->step.curve.items);
    machine->step = (struct swap_step){0};
    machine->step_start_ns = now_ns;
    machine->in_step = true;
}

static struct swap_status observe(struct machine *machine)
{
    struct swap_status status = swap_status(machine->pool);
    if (status.steady && status.position < machine->position)
        end_step(machine);
    machine->position = status.position;
    machine->in_step &= status.steady;

    struct swap_prediction *prediction = &machine->prediction;
    uint64_t live_bytes = machine->budget.live_bytes + machine->outside_bytes;
    prediction->peak_live_bytes = max_u64(prediction->peak_live_bytes, live_bytes);
    prediction->peak_held_bytes = max_u64(prediction->peak_held_bytes,
                                          machine->held_bytes[ON_DEVICE] + machine->outside_bytes);
    prediction->peak_host_bytes =
        max_u64(prediction->peak_host_bytes, machine->held_bytes[ON_HOST]);
    if (machine->in_step)
        *ARRAY_PUSH(&machine->step.curve) = (struct swap_sample){
            max_u64(machine->host_ns, machine->device_ns) - machine->step_start_ns, live_bytes,
            minus_or_zero(live_bytes, status.host_bytes)};
    return status;
}

static void play_work(struct machine *machine, const struct swap_op *op)
{
    swap_submit(machine->pool, &(struct submission){op->key, op->ns, machine->named.items,
                                                    machine->named.count, false});
    machine->named.count = 0;
    struct swap_status status = observe(machine);
    machine->host_ns += status.host_ns;
    machine->device_ns = max_u64(machine->device_ns, machine->host_ns) + status.device_ns;
}

static void play_free(struct machine *machine, uint64_t key)
{
    struct block **block = addr_map_get(&machine->blocks, key);
    if (block) {
        pool_free(machine->pool, *block, true, 0);
        addr_map_remove(&machine->blocks, block);
    }
}

static bool play_alloc(struct machine *machine, const struct swap_op *op)
{
    struct block *block;
    play_free(machine, op->key);
    if (pool_alloc(machine->pool, op->bytes, 0, &block) != POOL_OK)
        return false;
    *(struct block **)must(addr_map_put(&machine->blocks, op->key)) = block;
    observe(machine);
    return true;
}

static bool play_outside_alloc(struct machine *machine, uint64_t bytes)
{
    if (bytes > device_room(machine))
        swap_shed(machine->pool, bytes - device_room(machine));
    bool fits = bytes <= device_room(machine);
    machine->outside_bytes += bytes;
    return fits;
}

/* False if a request doesn't fit. */
static bool play(struct machine *machine, const struct swap_op *op)
{
    struct block **block;
    switch (op->kind) {
    case SWAP_OP_ALLOC:
        return play_alloc(machine, op);
    case SWAP_OP_OUTSIDE_ALLOC:
        return play_outside_alloc(machine, op->bytes);
    case SWAP_OP_FREE:
        play_free(machine, op->key);
        break;
    case SWAP_OP_OUTSIDE_FREE:
        machine->outside_bytes -= op->bytes;
        break;
    case SWAP_OP_ACCESS:
        if ((block = addr_map_get(&machine->blocks, op->key)))
            *ARRAY_PUSH(&machine->named) = (*block)->addr;
        break;
    case SWAP_OP_WORK:
        play_work(machine, op);
        break;
    case SWAP_OP_TIMED:
        swap_timed(machine->pool, op->ns);
        break;
    }
    return true;
}

static int by_time(const void *a, const void *b)
{
    uint64_t left = ((const struct swap_step *)a)->ns, right = ((const struct swap_step *)b)->ns;
    return (left > right) - (left < right);
}

/* The median by time, which neither a new schedule's first steps nor a loop at the start sways. */
static void keep_typical_step(struct machine *machine)
{
    ARRAY_SORT(&machine->steps, by_time);
    uint64_t total_ns = 0, passed_ns = 0;
    FOR_EACH (step, &machine->steps)
        total_ns += step->ns;
    FOR_EACH (step, &machine->steps) {
        if (passed_ns <= total_ns / 2 && total_ns / 2 < passed_ns + step->ns)
            machine->prediction.step = *step;
        else
            free(step->curve.items);
        passed_ns += step->ns;
    }
    free(machine->steps.items);
    free(machine->step.curve.items);
}

struct swap_prediction swap_predict(const struct swap_tape *tape, const struct options *options)
{
    struct machine machine = {
        .options = options,
        .budget = {tape->capacity_bytes, .max_cached_bytes = OPTION_UNLIMITED},
        .page_bytes = swap_page_bytes(min_u64(tape->capacity_bytes, options->limit_bytes)),
        .ns_per_byte = (double)tape->link.dur_ns / (double)tape->link.size,
        .blocks = ADDR_MAP_OF(struct block *),
    };
    machine.host_bind_ns = (uint64_t)((double)tape->link.wait_ns * (double)machine.page_bytes /
                                      (double)tape->link.size);
    const struct swap_shape shape = {machine.page_bytes, HOST_BYTES,
                                     (uint64_t)((double)machine.page_bytes * machine.ns_per_byte)};
    machine.pool = must(swap_create(options, &machine.budget, &shape, &modelled, &machine));
    FOR_EACH (op, &tape->ops) {
        if (!play(&machine, op)) {
            machine.prediction.refused_bytes = op->bytes;
            break;
        }
    }
    keep_typical_step(&machine);
    pool_destroy(machine.pool);
    addr_map_clear(&machine.blocks);
    free(machine.named.items);
    return machine.prediction;
}
