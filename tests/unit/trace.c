/* The ledger against a simple model, and traces written and read back, with and without gaps. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/units.h"
#include "trace/format.h"
#include "trace/reader.h"

enum { SEEDS = 20, EVENTS = 2000, SLOTS = 96, STACKS = 12, DEVICES = 2 };

/* A program that does everything a trace can say, at random. */
struct program {
    unsigned short seed[3];
    uint64_t t_ns;
    struct event slots[SLOTS]; /* what began there; size 0 if it is free */
};

static uint64_t below(struct program *program, uint64_t limit)
{
    return (uint64_t)nrand48(program->seed) % limit;
}

static struct event random_details(struct program *program)
{
    return (struct event){
        .size = 1 + (below(program, 1000) << below(program, 30)),
        .block = below(program, 2) << 30,
        .stream = below(program, 2) << 46,
        .dur_ns = below(program, 5000),
        .wait_ns = below(program, 3),
        .tid = below(program, 1 << 22),
        .stack = below(program, STACKS),
        .scope = below(program, 2),
        .device = below(program, DEVICES),
        .owner = below(program, 3),
        .flags = below(program, 4) | (below(program, 8) ? 0 : below(program, 64)),
    };
}

static struct event block_event(struct program *program, struct event event)
{
    size_t index = below(program, SLOTS);
    struct event *slot = &program->slots[index];
    if (slot->size) {
        event = (struct event){.kind = slot->kind + 1,
                               .addr = slot->addr,
                               .device = slot->device,
                               .memory = slot->memory,
                               .via = slot->via,
                               .dur_ns = event.dur_ns,
                               .stack = event.stack};
        slot->size = 0;
        return event;
    }
    event.kind = (uint8_t[]){EVENT_ACQUIRE, EVENT_ALLOC, EVENT_TENSOR_ALLOC}[below(program, 3)];
    event.via = index % 2 ? VIA_VMM : VIA_MALLOC; /* a handle and an address that are equal */
    event.addr = UINT64_C(0x7f0000000000) + index / 2 * 512;
    if (below(program, 5) == 0) {
        event.memory = MEMORY_PINNED;
        event.device = NO_DEVICE;
    }
    return *slot = event;
}

static struct event next_event(struct program *program)
{
    static const uint8_t others[] = {EVENT_OOM,     EVENT_CONTEXT, EVENT_CONTEXT_END, EVENT_CODE,
                                     EVENT_USAGE,   EVENT_MAP,     EVENT_STEP,        EVENT_MISSED,
                                     EVENT_ACQUIRE, EVENT_RELEASE};
    struct event event = random_details(program);
    if (below(program, 8)) {
        event = block_event(program, event);
    } else {
        event.kind = others[below(program, COUNT_OF(others))];
        event.via = event.kind <= EVENT_RELEASE ? VIA_POOL : VIA_MALLOC;
        event.addr = event.kind <= EVENT_RELEASE ? 0 : below(program, 3);
    }
    event.t_ns = program->t_ns += below(program, 1000) << below(program, 24);
    return event;
}

static void assert_same_event(const struct event *a, const struct event *b)
{
    assert_memory_equal(a, b, offsetof(struct event, flags) + sizeof a->flags);
}

static const struct site *same_site(const struct ledger *in, const struct ledger *of,
                                    const struct site *like)
{
    const struct account *account = of->accounts[like->account];
    uint32_t index = ledger_account(in, account->device, account->memory)->index;
    for (const struct site *site = in->sites; site < in->sites + in->site_count; site++)
        if (site->account == index && site->stack == like->stack && site->scope == like->scope &&
            site->level == like->level && site->owner == like->owner && site->via == like->via &&
            site->flags == like->flags)
            return site;
    return NULL;
}

/* The same for the same blocks, in any order. */
static uint64_t digest_of_blocks(const struct ledger *ledger, const struct account *account,
                                 enum level level)
{
    uint64_t digest = 0;
    struct live_block block;
    for (size_t cursor = 0; account_next_block(account, level, &cursor, &block);)
        digest += (block.addr + 3 * block.size + 5 * block.block + 7 * block.t_ns) *
                  (2 * (block.serial * STACKS + ledger->sites[block.site].stack) + 1);
    return digest;
}

static void assert_same_account(const struct account *a, const struct account *b)
{
    assert_non_null(b);
    size_t first = offsetof(struct account, bytes);
    assert_memory_equal((const char *)a + first, (const char *)b + first,
                        offsetof(struct account, first_context) - first);
    assert_same_event(&a->first_context, &b->first_context);
    assert_same_event(&a->usage, &b->usage);
    assert_same_event(&a->failure, &b->failure);
    assert_memory_equal(&a->at_usage, &b->at_usage, sizeof a->at_usage);
    assert_int_equal(a->usages, b->usages);
    assert_memory_equal(&a->failures, &b->failures,
                        offsetof(struct account, blocks) - offsetof(struct account, failures));
}

static void assert_same_ledger(const struct ledger *a, const struct ledger *b, bool blocks_known)
{
    assert_int_equal(a->events, b->events);
    assert_int_equal(a->steps, b->steps);
    assert_int_equal(a->contexts.count, b->contexts.count);
    assert_int_equal(a->account_count, b->account_count);
    for (uint32_t i = 0; i < a->account_count; i++) {
        const struct account *left = a->accounts[i];
        const struct account *right = ledger_account(b, left->device, left->memory);
        assert_same_account(left, right);
        for (int level = 0; blocks_known && level < BLOCK_LEVELS; level++)
            assert_int_equal(digest_of_blocks(a, left, level), digest_of_blocks(b, right, level));
    }
    for (const struct site *left = a->sites; left < a->sites + a->site_count; left++) {
        const struct site *right = same_site(b, a, left);
        assert_non_null(right);
        assert_memory_equal(&left->live, &right->live, sizeof left->live);
        assert_memory_equal(&left->tally, &right->tally, sizeof left->tally);
        for (int level = 0; level < LEVELS; level++) {
            assert_int_equal(site_at_peak(a, left, level).bytes,
                             site_at_peak(b, right, level).bytes);
            assert_int_equal(site_at_peak(a, left, level).count,
                             site_at_peak(b, right, level).count);
        }
    }
}

static struct reader *open_text(const struct text_buffer *text, size_t size, struct trace *trace,
                                unsigned threads)
{
    int fd = memfd_create("trace", 0);
    assert_int_equal(write(fd, text->data, size), size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct read_error error;
    struct reader *reader = reader_open(path, trace, threads, &error);
    assert_non_null(reader);
    close(fd);
    return reader;
}

static void read_text(const struct text_buffer *text, size_t size, struct trace *trace)
{
    struct reader *reader = open_text(text, size, trace, 1);
    struct read_error error;
    struct item item;
    enum item_kind kind;
    while ((kind = reader_next(reader, &item, &error)) > ITEM_END)
        continue;
    assert_string_equal(kind == ITEM_END ? "" : error.text, "");
    reader_close(reader);
}

static struct text_buffer start_text(void)
{
    struct text_buffer text = {0};
    format_start(&text, &(struct process_info){.rank = NO_RANK, .local_rank = NO_RANK});
    return text;
}

static struct ledger *ledger_after(unsigned short seed, uint64_t events)
{
    struct program program = {.seed = {seed}};
    struct ledger *ledger = ledger_create();
    while (ledger->events < events) {
        struct event event = next_event(&program);
        assert_int_equal(ledger_apply(ledger, &event, NULL), LEDGER_OK);
    }
    return ledger;
}

/* Leaves events out now and then, as a writer does under a limit, a stall or a pause. */
static struct text_buffer text_with_gaps(unsigned short seed)
{
    struct program program = {.seed = {seed}}, dice = {.seed = {seed, 1}};
    struct text_buffer text = start_text();
    struct ledger *ledger = ledger_create();
    bool in_gap = false;
    for (int i = 0; i < EVENTS; i++) {
        struct event event = next_event(&program);
        bool failure_shown = in_gap && event.kind == EVENT_OOM && below(&dice, 4) == 0;
        if (failure_shown)
            format_summary(&text, ledger, 0, SUMMARY_SNAPSHOT);
        ledger_apply(ledger, &event, NULL);
        if (!in_gap || failure_shown)
            format_event(&text, &event);
        if (below(&dice, 200))
            continue;
        enum summary_kind kind = below(&dice, SUMMARY_KINDS);
        if (in_gap)
            format_summary(&text, ledger, 0, kind);
        else
            format_gap(&text, event.t_ns, below(&dice, GAP_REASONS));
        in_gap = !in_gap || kind != SUMMARY_RESUME;
    }
    if (in_gap)
        format_summary(&text, ledger, 0, SUMMARY_SNAPSHOT);
    ledger_destroy(ledger);
    return text;
}

static void events_read_back_as_written_on_any_number_of_threads(void **state)
{
    (void)state;
    enum { MANY = 20000 };
    struct program program = {0};
    struct text_buffer text = start_text();
    for (int i = 0; i < MANY; i++) {
        struct event event = next_event(&program);
        format_event(&text, &event);
    }
    for (unsigned threads = 1; threads <= 4; threads += 3) {
        struct trace trace;
        struct reader *reader = open_text(&text, text.size, &trace, threads);
        struct read_error error;
        struct item item;
        program = (struct program){0};
        for (int i = 0; i < MANY; i++) {
            struct event event = next_event(&program);
            assert_int_equal(reader_next(reader, &item, &error), ITEM_EVENT);
            assert_same_event(&item.event, &event);
        }
        assert_int_equal(reader_next(reader, &item, &error), ITEM_END);
        reader_close(reader);
        trace_clear(&trace);
    }
    free(text.data);
}

static void numbers_are_written_as_printf_writes_them(void **state)
{
    (void)state;
    struct text_buffer text = {0};
    for (uint64_t power = 1; power <= INT64_MAX / 2; power *= 10) {
        for (uint64_t value = power - 1; value <= power + 1; value++) {
            char expected[64];
            snprintf(expected, sizeof expected, "{\"ev\":\"step\",\"t\":%llu}\n",
                     (unsigned long long)value);
            text.size = 0;
            format_event(&text, &(struct event){.kind = EVENT_STEP, .t_ns = value});
            text_append(&text, "", 1);
            assert_string_equal(text.data, expected);
        }
    }
    free(text.data);
}

static void a_trace_with_gaps_ends_with_the_ledger_of_the_full_one(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS; seed++) {
        struct text_buffer text = text_with_gaps(seed);
        struct ledger *full = ledger_after(seed, EVENTS);
        struct trace trace;
        read_text(&text, text.size, &trace);
        assert_true(trace.gap_count > 0 && trace.blocks_known && !trace.torn);
        assert_same_ledger(full, trace.ledger, true);
        trace_clear(&trace);
        ledger_destroy(full);
        free(text.data);
    }
}

static void a_trace_cut_anywhere_gives_a_ledger_that_once_was(void **state)
{
    (void)state;
    struct program dice = {0};
    for (int seed = 0; seed < SEEDS; seed++) {
        struct text_buffer text = text_with_gaps(seed);
        struct trace trace;
        read_text(&text, text.size - below(&dice, text.size - KIB), &trace);
        struct ledger *then = ledger_after(seed, trace.ledger->events);
        assert_same_ledger(then, trace.ledger, trace.blocks_known);
        trace_clear(&trace);
        ledger_destroy(then);
        free(text.data);
    }
}

/* The model copies what is live at every new peak. */
static void what_was_live_at_the_peak_matches_a_copy_taken_then(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS; seed++) {
        struct program program = {.seed = {seed}};
        struct ledger *ledger = ledger_create();
        uint64_t peak = 0, expected[STACKS] = {0}, found[STACKS] = {0};
        for (int i = 0; i < EVENTS; i++) {
            struct event event = next_event(&program);
            ledger_apply(ledger, &event, NULL);
            uint64_t total = 0, now[STACKS] = {0};
            for (const struct event *slot = program.slots; slot < program.slots + SLOTS; slot++) {
                uint64_t bytes = slot->kind == EVENT_ALLOC && slot->device == 0 ? slot->size : 0;
                total += bytes;
                now[slot->stack] += bytes;
            }
            if (total > peak)
                memcpy(expected, now, sizeof now);
            peak = max_u64(peak, total);
        }
        const struct account *account = ledger_account(ledger, 0, MEMORY_DEVICE);
        for (const struct site *site = ledger->sites; site < ledger->sites + ledger->site_count;
             site++)
            if (site->account == account->index && site->level == LEVEL_LIVE)
                found[site->stack] += site_at_peak(ledger, site, LEVEL_LIVE).bytes;
        assert_int_equal(account_peak(account, LEVEL_LIVE), peak);
        assert_memory_equal(found, expected, sizeof found);
        ledger_destroy(ledger);
    }
}

static void use_counts_tensors_instead_of_the_segments_they_are_in(void **state)
{
    (void)state;
    const struct event events[] = {
        {.kind = EVENT_ALLOC,
         .addr = 1,
         .size = 1000,
         .owner = OWNER_TORCH,
         .flags = FLAG_FRAMEWORK},
        {.kind = EVENT_TENSOR_ALLOC, .addr = 1, .size = 100, .owner = OWNER_TORCH},
        {.kind = EVENT_ALLOC, .addr = 2, .size = 20, .owner = OWNER_NCCL},
        {.kind = EVENT_ALLOC, .addr = 3, .size = 3, .owner = OWNER_CUPY, .flags = FLAG_FRAMEWORK},
    };
    struct ledger *ledger = ledger_create();
    for (size_t i = 0; i < COUNT_OF(events); i++)
        ledger_apply(ledger, &events[i], NULL);
    assert_int_equal(account_main_level(ledger->accounts[0]), LEVEL_USED);
    assert_int_equal(account_peak(ledger->accounts[0], LEVEL_USED), 123);
    assert_int_equal(account_peak(ledger->accounts[0], LEVEL_LIVE), 1023);
    ledger_destroy(ledger);
}

static void events_that_do_not_pair_up_leave_totals_sound(void **state)
{
    (void)state;
    struct ledger *ledger = ledger_create();
    struct event event = {.kind = EVENT_FREE, .addr = 1, .size = 10};
    assert_int_equal(ledger_apply(ledger, &event, NULL), LEDGER_UNMATCHED);
    event.kind = EVENT_ALLOC;
    ledger_apply(ledger, &event, NULL);
    ledger_apply(ledger, &event, NULL);
    assert_int_equal(account_peak(ledger->accounts[0], LEVEL_LIVE), 10);
    assert_int_equal(ledger->unmatched, 2);

    event = (struct event){.kind = EVENT_FREE, .addr = 1, .device = 1};
    assert_int_equal(ledger_apply(ledger, &event, NULL), LEDGER_OK);
    assert_int_equal(ledger->accounts[0]->bytes[LEVEL_LIVE], 0);
    ledger_destroy(ledger);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_read_back_as_written_on_any_number_of_threads),
        cmocka_unit_test(numbers_are_written_as_printf_writes_them),
        cmocka_unit_test(a_trace_with_gaps_ends_with_the_ledger_of_the_full_one),
        cmocka_unit_test(a_trace_cut_anywhere_gives_a_ledger_that_once_was),
        cmocka_unit_test(what_was_live_at_the_peak_matches_a_copy_taken_then),
        cmocka_unit_test(use_counts_tensors_instead_of_the_segments_they_are_in),
        cmocka_unit_test(events_that_do_not_pair_up_leave_totals_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
