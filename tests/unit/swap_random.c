/* Seeded random steps on the swapping arena. Between calls, unseen work reads every block and
 * writes wherever it isn't stopped. No word may ever be lost, and no access may fault that
 * docs/swapping.md says is safe. */
#include "tests/unit/swap_device.h"

#ifdef __SANITIZE_THREAD__ /* which is slow, and has only one thread to watch here */
enum { SEEDS = 20 };
#else
enum { SEEDS = 120 };
#endif

enum { STEPS = 12, SLOTS = 24, SCRIPT_OPS = 120, GRACE_OPS = 8 };
enum { MICRO_BATCHES = 3, STATE_SLOTS = 6, VARYING_ONE_IN = 4 };

enum oddity { TRIM, SHED, OPAQUE, UPLOAD, CAPTURE, NCCL_CALL, EXTRA_USE, ANY_ODDITY };

struct slot {
    struct block *block;
    uint32_t expected;
    unsigned escapes;
    uint64_t grace_end_op; /* until which it stays writable after a seen use */
};

static struct program {
    struct options options;
    struct pool *pool;
    struct slot slots[SLOTS];
    enum oddity oddity;
    uint64_t kernel_ns, ops;
    uint64_t
        extra_words; /* in each block of this micro-batch; an odd number changes some kernels */
    uint32_t last_word;
} program;

#define FOR_EACH_LIVE(slot)                                                              \
    for (struct slot * (slot) = program.slots; (slot) < program.slots + SLOTS; (slot)++) \
        if ((slot)->block)

#define FOR_EACH_WORD(at, block) \
    for (uint64_t(at) = (block)->addr; (at) < (block)->addr + (block)->size; (at) += WORD_BYTES)

/* False, with nothing written, if the write would fault. */
static bool try_write(struct slot *slot)
{
    FOR_EACH_WORD (at, slot->block)
        if (!binding_at(at) || !binding_at(at)->writable)
            return false;
    slot->expected = ++program.last_word;
    FOR_EACH_WORD (at, slot->block)
        *word_at(at) = slot->expected;
    return true;
}

static void write_safely(struct slot *slot)
{
    assert_true(try_write(slot));
    FOR_EACH_WORD (at, slot->block)
        binding_at(at)->used_by = device.begun.work + 1;
}

static void read_unseen(const struct slot *slot)
{
    bool may_fault = program.options.swap_unseen == UNSEEN_FAULT;
    FOR_EACH_WORD (at, slot->block) {
        assert_true(binding_at(at) || may_fault);
        if (binding_at(at))
            assert_int_equal(*word_at(at), slot->expected);
        if (!may_fault)
            binding_at(at)->read_by = device.begun.work + 1;
    }
}

static void run_work(struct slot *named, bool opaque)
{
    assert_null(pool_check(program.pool));
    FOR_EACH_LIVE (slot) {
        read_unseen(slot);
        if (slot == named || opaque || program.options.swap == SWAP_SPILL || slot->escapes ||
            program.ops < slot->grace_end_op)
            write_safely(slot);
        else if (below(8) == 0)
            try_write(slot);
    }
    device.begun.work++;
    device.drain_failed = false;
}

static void check_move(const struct move *move)
{
    FOR_EACH_LIVE (slot) {
        uint64_t start = slot->block->addr, end = start + slot->block->size;
        if (start < move->addr + PAGE_BYTES && move->addr < end && move->to->location == ON_HOST)
            assert_false(slot->escapes & ESCAPED_TO_GRAPH);
    }
}

static void submit(struct slot *slot, bool opaque)
{
    uint64_t addr = slot->block->addr + below(slot->block->size);
    uint64_t index = slot - program.slots, variant = index % 4 == 0 ? program.extra_words % 2 : 0;
    struct submission submission = {100 + index + SLOTS * variant, NS_PER_US, &addr, 1, opaque};
    if (program.options.swap == SWAP_AUTO && swap_submit(program.pool, &submission))
        swap_note_duration(program.pool, program.kernel_ns);
    slot->grace_end_op = program.ops + GRACE_OPS;
    run_work(slot, opaque);
}

static void allocate(struct slot *slot)
{
    struct block *block;
    uint64_t words = (slot - program.slots) % 9 + 1 + program.extra_words;
    if (pool_alloc(program.pool, words * WORD_BYTES, 0, &block)) {
        assert_true(device.flaky);
    } else {
        *slot = (struct slot){.block = block};
        assert_true(try_write(slot));
    }
    run_work(NULL, false);
}

static void use(struct slot *slot, bool opaque)
{
    program.ops++;
    if (slot->block)
        submit(slot, opaque);
    else
        allocate(slot);
}

static void drop(struct slot *slot)
{
    program.ops++;
    if (slot->block)
        pool_free(program.pool, slot->block, false, 0);
    slot->block = NULL;
}

static void expose(struct slot *slot, enum escape escape)
{
    if (!slot->block || program.options.swap != SWAP_AUTO)
        return;
    swap_note_escape(program.pool, slot->block->addr, escape);
    slot->escapes |= escape;
}

/* Its kernel may come at any later time, so every later work writes the block unseen. */
static void give_to_nccl(struct slot *slot)
{
    if (!slot->block || program.options.swap != SWAP_AUTO)
        return;
    program.ops++;
    uint64_t addr = slot->block->addr + below(slot->block->size);
    assert_false(swap_submit(
        program.pool, &(struct submission){SWAP_SIGNATURE_NCCL, NS_PER_US, &addr, 1, false}));
    slot->escapes |= ESCAPED_TO_MEMORY;
}

/* Does what the profiled step didn't, with or without leaving it. */
static void use_oddly(struct slot *slot)
{
    enum oddity what = program.oddity == ANY_ODDITY ? below(ANY_ODDITY) : program.oddity;
    if (what == TRIM)
        pool_trim(program.pool);
    else if (what == SHED)
        swap_reclaim(program.pool, 3 * MIB);
    else if (what == NCCL_CALL)
        give_to_nccl(&program.slots[below(SLOTS)]);
    else if (what == EXTRA_USE)
        use(&program.slots[below(SLOTS)], below(2));
    run_work(NULL, false);
    if (what == UPLOAD || what == CAPTURE)
        expose(slot, what == UPLOAD ? ESCAPED_TO_MEMORY : ESCAPED_TO_GRAPH);
    use(slot, what == OPAQUE);
}

static void run_steps(void)
{
    struct slot *script[SCRIPT_OPS];
    for (size_t i = 0; i < SCRIPT_OPS; i++)
        script[i] = &program.slots[(i * SLOTS * 2 / SCRIPT_OPS + below(3)) % SLOTS];
    for (int step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < SCRIPT_OPS; i++) {
            if (step > STEPS / 2 && below(SCRIPT_OPS / 4) == 0)
                use_oddly(script[i]);
            else
                use(script[i], false);
        }
        for (size_t slot = 0; slot < SLOTS; slot += 2)
            drop(&program.slots[slot]);
    }
}

/* Micro-batches of varying sizes, and state that only the end of a step uses. */
static void run_varying_steps(void)
{
    enum { WORKING_SLOTS = SLOTS - STATE_SLOTS };
    for (int micro = 0; micro < STEPS * MICRO_BATCHES; micro++) {
        program.extra_words = below(6);
        for (size_t i = 0; i < SCRIPT_OPS; i++) {
            struct slot *slot =
                &program.slots[(i * WORKING_SLOTS / SCRIPT_OPS + i % 3) % WORKING_SLOTS];
            if (micro > STEPS * MICRO_BATCHES / 2 && below(SCRIPT_OPS) == 0)
                use_oddly(slot);
            use(slot, false);
        }
        for (size_t slot = 0; slot < WORKING_SLOTS; slot += 2)
            drop(&program.slots[slot]);
        for (size_t slot = WORKING_SLOTS; micro % MICRO_BATCHES == 0 && slot < SLOTS; slot++)
            use(&program.slots[slot], false);
    }
}

static void set_up(int seed)
{
    device = (struct device){
        .random = {seed, 1, 2}, .bindings = ADDR_MAP_OF(struct binding), .check_move = check_move};
    device.flaky = below(2);
    device.copies_late = below(2);
    program = (struct program){.options = options_default()};
    program.options.swap = below(10) == 0 ? SWAP_SPILL : SWAP_AUTO;
    program.options.swap_unseen = below(2) ? UNSEEN_FAULT : UNSEEN_READ;
    program.oddity = below(2) ? ANY_ODDITY : below(2) ? OPAQUE : below(ANY_ODDITY);
    /* Short kernels let the host run far ahead, and a slow link brings zero-copy access. */
    program.kernel_ns = below(2) ? NS_PER_MS : NS_PER_MS / 8;
    device.copy_ns = below(2) ? program.kernel_ns : 20 * program.kernel_ns;
}

static void no_word_is_lost_and_no_safe_access_faults(void **state)
{
    (void)state;
    uint64_t zero_copy_bytes = 0, seeds_in_background = 0, varying_in_background = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        set_up(seed);
        struct pool_budget budget = {.capacity_bytes = LIMIT_BYTES};
        program.pool = swap_create(&program.options, &budget,
                                   &(struct swap_config){PAGE_BYTES, GIB}, &backend, NULL);
        bool varies = seed % VARYING_ONE_IN == 0;
        (varies ? run_varying_steps : run_steps)();
        varying_in_background += varies && device.background_moves > 0;
        seeds_in_background += device.background_moves > 0;
        zero_copy_bytes += swap_status(program.pool).zero_copy_bytes;
        device.flaky = false;
        device.marked = device.begun;
        run_to_event();
        pool_destroy(program.pool);
        assert_int_equal(device.bindings.count + budget.live_bytes + budget.cached_bytes, 0);
        addr_map_clear(&device.bindings);
    }
    assert_true(zero_copy_bytes > 0);
    assert_true(seeds_in_background > SEEDS / 2);
    assert_true(varying_in_background > SEEDS / VARYING_ONE_IN / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_word_is_lost_and_no_safe_access_faults)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
