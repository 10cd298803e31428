#include "tools/replay/swap_model.h"

#include <stdlib.h>

#include "pool/size_class.h"
#include "tools/replay/swap_machine.h"

/* In effect no cap: a replay reports how much host memory the job needs. */
#define HOST_BYTES (1024 * GIB)

/* Less, and the run profiled another step than the replay, as an older release would have. */
enum { MIN_TIMED_PERCENT = 90 };

struct player {
    struct swap_machine machine;
    struct pool *pool;
    struct pool_budget budget;
    struct addr_map blocks; /* of struct block *, by key */
    ARRAY_OF(uint64_t) referenced;
    uint64_t zero_copy_bytes;
    bool sees_nccl;

    struct swap_status status; /* after the latest op */
    uint64_t t_ns;             /* of that op, in the trace */
    uint64_t profiled, timed;  /* the work of the profiled step, and how much the trace has timed */
    bool in_step;              /* every op since `step` began has followed the pattern */
    uint64_t step_ops, step_t_ns;
    struct swap_step step;
    swap_steps steps;
    struct swap_prediction prediction;
};

static uint64_t elapsed_ns(const struct player *player)
{
    return max_u64(player->machine.host_ns, player->machine.device_ns) - player->step.start_ns;
}

static void end_step(struct player *player)
{
    struct swap_machine *machine = &player->machine;
    player->step.ns = elapsed_ns(player);
    player->step.out_bytes = machine->copied_bytes[ON_HOST];
    player->step.in_bytes = machine->copied_bytes[ON_DEVICE];
    player->step.waits = machine->waits;
    machine->copied_bytes[ON_HOST] = machine->copied_bytes[ON_DEVICE] = machine->waits = 0;
    player->step.recorded_ns = minus_or_zero(player->t_ns, player->step_t_ns);
    player->step.profile = player->status.profiles;
    player->step.ops = player->status.length;
    if (player->in_step && 100 * player->timed >= player->profiled * MIN_TIMED_PERCENT)
        *ARRAY_PUSH(&player->steps) = player->step;
    else
        free(player->step.curve.items);
    player->step = (struct swap_step){.start_ns = player->step.start_ns + player->step.ns};
    player->step_t_ns = player->t_ns;
    player->step_ops = 0;
    player->in_step = true;
}

static struct swap_status observe(struct player *player)
{
    struct swap_status status = swap_status(player->pool);
    if (status.profiles != player->status.profiles)
        player->profiled = player->timed = 0;
    /* The position can also slip back by a few ops, even across the step's start. */
    bool wraps = player->status.profiling ||
                 (status.position + status.length / 2 < player->status.position &&
                  player->step_ops > status.length / 4);
    if (status.steady && wraps)
        end_step(player);
    player->status = status;
    player->step_ops++;
    player->in_step &= status.steady;

    struct swap_prediction *prediction = &player->prediction;
    uint64_t live_bytes = player->budget.live_bytes + player->machine.driver_bytes;
    prediction->peak_live_bytes = max_u64(prediction->peak_live_bytes, live_bytes);
    prediction->peak_held_bytes =
        max_u64(prediction->peak_held_bytes,
                player->machine.held_bytes[ON_DEVICE] + player->machine.driver_bytes);
    prediction->peak_host_bytes =
        max_u64(prediction->peak_host_bytes, player->machine.held_bytes[ON_HOST]);
    if (player->in_step)
        *ARRAY_PUSH(&player->step.curve) = (struct swap_sample){
            elapsed_ns(player), live_bytes, minus_or_zero(live_bytes, status.host_bytes)};
    return status;
}

static void play_work(struct player *player, const struct swap_op *op)
{
    swap_submit(player->pool, &(struct submission){op->key, op->ns, player->referenced.items,
                                                   player->referenced.count, false});
    player->referenced.count = 0;
    struct swap_status status = observe(player);
    player->profiled += status.profiling && op->key != SWAP_SIGNATURE_NCCL;
    uint64_t zero_copy_bytes = status.zero_copy_bytes - player->zero_copy_bytes;
    player->zero_copy_bytes = status.zero_copy_bytes;
    player->step.zero_copy_bytes += zero_copy_bytes;
    swap_machine_run(&player->machine, status.host_ns, status.device_ns, zero_copy_bytes);
}

static void play_free(struct player *player, uint64_t key)
{
    struct block **block = addr_map_get(&player->blocks, key);
    if (block) {
        pool_free(player->pool, *block, false, 0);
        addr_map_remove(&player->blocks, block);
    }
}

static bool play_alloc(struct player *player, const struct swap_op *op)
{
    struct block *block;
    play_free(player, op->key);
    if (pool_alloc(player->pool, op->bytes, 0, &block) != POOL_OK)
        return false;
    *(struct block **)must(addr_map_put(&player->blocks, op->key)) = block;
    observe(player);
    return true;
}

static bool play_driver_alloc(struct player *player, uint64_t bytes)
{
    uint64_t missing_bytes =
        minus_or_zero(bytes, swap_machine_backend.available_bytes(&player->machine));
    if (missing_bytes > 0)
        swap_reclaim(player->pool, missing_bytes);
    bool fits = bytes <= swap_machine_backend.available_bytes(&player->machine);
    player->machine.driver_bytes += bytes;
    return fits;
}

/* False if a request doesn't fit. */
static bool play(struct player *player, const struct swap_op *op)
{
    struct block **block;
    player->t_ns = op->t_ns;
    switch (op->kind) {
    case SWAP_OP_ALLOC:
        return play_alloc(player, op);
    case SWAP_OP_DRIVER_ALLOC:
        return play_driver_alloc(player, op->bytes);
    case SWAP_OP_FREE:
        play_free(player, op->key);
        break;
    case SWAP_OP_DRIVER_FREE:
        player->machine.driver_bytes -= op->bytes;
        break;
    case SWAP_OP_ACCESS:
        if ((block = addr_map_get(&player->blocks, op->key)))
            *ARRAY_PUSH(&player->referenced) = (*block)->addr;
        break;
    case SWAP_OP_WORK:
        play_work(player, op);
        break;
    case SWAP_OP_TIMED:
        swap_note_duration(player->pool, op->ns);
        player->timed += player->status.profiling;
        break;
    case SWAP_OP_NCCL:
        if (!player->sees_nccl)
            swap_disable_background(player->pool);
        break;
    }
    return true;
}

/* Scales a measured time of the link to another page size. */
static uint64_t scaled_ns(const struct swap_workload *workload, uint64_t ns, uint64_t page_bytes)
{
    return min_u64(min_u64(ns, MAX_DURATION_NS) * page_bytes / workload->link.size,
                   MAX_DURATION_NS);
}

static struct swap_machine machine_for(const struct swap_workload *workload,
                                       const struct options *options)
{
    uint64_t capacity_bytes = workload->capacity_bytes;
    uint64_t page_bytes = swap_page_bytes(min_u64(capacity_bytes, options->limit_bytes));
    return (struct swap_machine){
        .page_bytes = page_bytes,
        .link = {max_u64(scaled_ns(workload, workload->link.dur_ns, page_bytes), 1),
                 scaled_ns(workload, workload->link.wait_ns, page_bytes)},
        .capacity_bytes = min_u64(capacity_bytes - capacity_bytes / 100 * options->reserve_percent,
                                  options->limit_bytes),
    };
}

struct swap_prediction swap_predict(const struct swap_workload *workload,
                                    const struct options *options)
{
    struct player player = {
        .machine = machine_for(workload, options),
        .budget = {workload->capacity_bytes, .max_cached_bytes = OPTION_UNLIMITED},
        .blocks = ADDR_MAP_OF(struct block *),
        .sees_nccl = workload->sees_nccl,
    };
    const struct swap_config config = {player.machine.page_bytes, HOST_BYTES};
    player.pool =
        must(swap_create(options, &player.budget, &config, &swap_machine_backend, &player.machine));
    FOR_EACH (op, &workload->ops) {
        if (!play(&player, op)) {
            player.prediction.refused_bytes = op->bytes;
            break;
        }
    }
    player.prediction.step =
        swap_steps_take_typical(&player.steps, player.status.length, &player.prediction.doubt);
    free(player.step.curve.items);
    pool_destroy(player.pool);
    addr_map_clear(&player.blocks);
    free(player.referenced.items);
    return player.prediction;
}
