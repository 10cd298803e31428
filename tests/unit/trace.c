/* Traces written and read back, with and without gaps. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/units.h"
#include "tests/unit/random_events.h"
#include "trace/format/format.h"
#include "trace/read/reader.h"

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

/* The same for the same parts, now and at each peak. */
static uint64_t digest_of_parts(const struct ledger *ledger)
{
    uint64_t digest = 0;
    for (const struct part *part = ledger->parts; part < ledger->parts + ledger->part_count;
         part++) {
        uint64_t hash =
            hash_word(HASH_SEED, ledger->sites[part->site].stack * LABELS + part->label);
        hash = hash_word(hash_word(hash, part->live.bytes), part->live.count);
        for (int level = 0; level < LEVELS; level++)
            hash = hash_word(hash, part_at_peak(ledger, part, level).bytes);
        digest += hash;
    }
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
    assert_int_equal(digest_of_parts(a), digest_of_parts(b));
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_read_back_as_written_on_any_number_of_threads),
        cmocka_unit_test(numbers_are_written_as_printf_writes_them),
        cmocka_unit_test(a_trace_with_gaps_ends_with_the_ledger_of_the_full_one),
        cmocka_unit_test(a_trace_cut_anywhere_gives_a_ledger_that_once_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
