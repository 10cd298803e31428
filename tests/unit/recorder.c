/* The parts of the recorder that need no file: the ring, the journal, the audit and the masking. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "trace/read/reader.h"
#include "trace/record/identity/secrets.h"
#include "trace/record/journal.h"
#include "trace/record/profiler/audit.h"
#include "trace/record/ring.h"

enum { PUTTERS = 8, PUTS = RING_SLOTS };

static struct ring *ring;

static void *put_in_order(void *id)
{
    for (uint64_t n = 0; n < PUTS; n++)
        ring_put(ring, &(struct event){.addr = n, .wait_ns = ~n}, (uintptr_t)id);
    return NULL;
}

static void a_full_ring_loses_tears_and_reorders_nothing(void **state)
{
    (void)state;
    ring = ring_create();
    pthread_t threads[PUTTERS];
    for (uintptr_t id = 0; id < PUTTERS; id++)
        pthread_create(&threads[id], NULL, put_in_order, (void *)id);
    while (ring->head <= RING_SLOTS)
        sched_yield();

    uint64_t taken[PUTTERS] = {0};
    for (uint64_t position = 0; position < PUTTERS * PUTS; position++) {
        const struct event *event;
        while (!(event = ring_peek(ring, position))) {
            ring_release(ring, position);
            usleep(100);
        }
        assert_int_equal(event->addr, taken[event->tid]++);
        assert_int_equal(event->wait_ns, ~event->addr);
    }
    for (int id = 0; id < PUTTERS; id++)
        pthread_join(threads[id], NULL);
    ring_destroy(ring);
}

/* Allocations, frees and failures, with pauses and stalls that begin and end at random. */
static void journal_at_random(struct journal *journal, unsigned seed)
{
    enum { ROUNDS = 3000, BLOCKS = 40 };
    bool live[BLOCKS] = {0};
    uint64_t t_ns = 0;
    journal_begin(journal);
    for (int round = 0; round < ROUNDS; round++) {
        int choice = rand_r(&seed) % 100, index = rand_r(&seed) % BLOCKS;
        uint64_t size = 1 + rand_r(&seed) % MIB;
        t_ns += rand_r(&seed) % (20 * NS_PER_MS);
        struct event event = {.t_ns = t_ns, .addr = (index + 1) * GIB, .size = size, .block = size};
        if (choice < 3) {
            journal_set_reason(journal, index % 2 ? GAP_PAUSE : GAP_STALL, choice == 0, t_ns);
        } else if (choice < 6) {
            journal_tick(journal, t_ns);
        } else {
            event.kind = choice == 6 ? EVENT_OOM : live[index] ? EVENT_FREE : EVENT_ALLOC;
            live[index] ^= event.kind != EVENT_OOM;
            journal_event(journal, &event);
        }
    }
    journal_end(journal, &(struct process_end){.t_ns = t_ns});
}

static void read_back(const struct text_buffer *text, struct trace *trace)
{
    char path[] = "/tmp/mempool-journal-XXXXXX";
    int fd = mkstemp(path);
    assert_int_equal(write(fd, text->data, text->size), text->size);
    close(fd);
    struct read_error error;
    struct reader *reader = reader_open(path, trace, 1, &error);
    unlink(path);
    assert_non_null(reader);
    enum item_kind kind;
    for (struct item item; (kind = reader_next(reader, &item, &error)) > ITEM_END;)
        continue;
    assert_int_equal(kind, ITEM_END);
    reader_close(reader);
}

static void any_mix_of_gaps_reads_back_with_exact_totals(void **state)
{
    (void)state;
    struct catalog catalog = {0};
    assert_true(catalog_set_process(&catalog, &(struct process_info){.pid = 1}));
    for (unsigned seed = 0; seed < 20; seed++) {
        struct text_buffer text = {0};
        struct journal journal = {.ledger = ledger_create(),
                                  .catalog = &catalog,
                                  .text = &text,
                                  .submitted_bytes = &(uint64_t){0},
                                  .limit_bytes = seed * 20 * KIB};
        journal_at_random(&journal, seed);
        struct trace trace;
        read_back(&text, &trace);

        const struct account *kept = ledger_account(journal.ledger, 0, MEMORY_DEVICE);
        const struct account *read = ledger_account(trace.ledger, 0, MEMORY_DEVICE);
        assert_memory_equal(read->bytes, kept->bytes, sizeof kept->bytes);
        assert_memory_equal(read->tallies, kept->tallies, sizeof kept->tallies);
        assert_int_equal(account_peak(read, LEVEL_LIVE), account_peak(kept, LEVEL_LIVE));
        assert_int_equal(read->failures, kept->failures);
        assert_int_equal(trace.ledger->unmatched, 0);
        assert_true(trace.ended && trace.blocks_known && trace.gap_count > 0);
        trace_clear(&trace);
        ledger_destroy(journal.ledger);
        free(text.data);
    }
    catalog_clear(&catalog);
}

static void a_new_peak_is_summarised_soon_even_after_a_week(void **state)
{
    (void)state;
    const uint64_t week_ns = NS_PER_S * 3600 * 24 * 7;
    struct text_buffer text = {0};
    struct journal journal = {.ledger = ledger_create(),
                              .catalog = &(struct catalog){0},
                              .text = &text,
                              .submitted_bytes = &(uint64_t){0}};
    struct event event = {.kind = EVENT_ALLOC, .t_ns = week_ns, .addr = GIB, .size = GIB};
    journal_tick(&journal, 0);
    journal_event(&journal, &event);

    size_t size_before = text.size;
    event.addr += GIB;
    event.size = MIB;
    journal_event(&journal, &event);
    journal_tick(&journal, week_ns + NS_PER_S);
    assert_int_equal(text.size, size_before);

    event.addr += GIB;
    event.size = GIB;
    journal_event(&journal, &event);
    journal_tick(&journal, week_ns + NS_PER_S);
    assert_true(text.size > size_before);
    ledger_destroy(journal.ledger);
    free(text.data);
}

static void observe(struct audit *audit, enum event_kind kind, uint64_t addr, uint64_t t_ns)
{
    audit_observe(audit, &(struct event){.kind = kind, .addr = addr, .t_ns = t_ns});
}

static void the_audit_pairs_in_either_order_and_only_once(void **state)
{
    (void)state;
    enum { ROUNDS = 1000, LAG = 100 };
    struct audit audit = audit_begin();
    struct event missed;
    for (uint64_t t = 1; t <= ROUNDS; t++) {
        observe(&audit, t % 2 ? EVENT_MISSED : EVENT_ACQUIRE, t * MIB, t);
        observe(&audit, t % 2 ? EVENT_ACQUIRE : EVENT_MISSED, t * MIB, t);
        assert_false(audit_next_missed(&audit, minus_or_zero(t, LAG), &missed));
    }
    observe(&audit, EVENT_ALLOC, 2 * MIB, ROUNDS); /* a pool hit is no driver call */
    observe(&audit, EVENT_MISSED, 2 * MIB, ROUNDS);
    assert_false(audit_next_missed(&audit, ROUNDS, &missed));
    assert_true(audit_next_missed(&audit, UINT64_MAX, &missed));
    assert_int_equal(missed.addr, 2 * MIB);
    assert_false(audit_next_missed(&audit, UINT64_MAX, &missed));
    assert_int_equal(audit.checked, ROUNDS + 1);
    audit_clear(&audit);
}

static size_t count_missed(const struct event *events, size_t count)
{
    struct audit audit = audit_begin();
    for (size_t i = 0; i < count; i++)
        audit_observe(&audit, &events[i]);
    size_t missed = 0;
    for (struct event event; audit_next_missed(&audit, UINT64_MAX, &event);)
        missed++;
    audit_clear(&audit);
    return missed;
}

static void the_audit_knows_how_cupti_names_arrays_mappings_and_graphs(void **state)
{
    (void)state;
#define EVENT(name, family, address)                                 \
    {                                                                \
        .kind = EVENT_##name, .via = VIA_##family, .addr = (address) \
    }
    static const struct event events[] = {
        EVENT(ACQUIRE, ARRAY, 0x100), EVENT(MISSED, ARRAY, 0x100),
        EVENT(MAP, VMM, GIB),         EVENT(MISSED, MALLOC, GIB),
        EVENT(MISSED, MALLOC, GIB),   EVENT(MISSED, MALLOC, 0),
        EVENT(ACQUIRE, GRAPH, 0),     EVENT(MISSED, ARRAY, 0x200),
        EVENT(MISSED, ARRAY, 0x300), /* the levels of: */
        EVENT(ACQUIRE, ARRAY, 0x400),
    };
    assert_int_equal(count_missed(events, COUNT_OF(events)), 0);
    assert_int_equal(count_missed(events, COUNT_OF(events) - 1), 2);
}

static void a_secret_is_masked_whatever_comes_before_it(void **state)
{
    (void)state;
    static const char *const pieces[] = {"://", "@",  "/",   "=", ":", " ",
                                         "-",   "\"", "key", "a", "?"};
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        char text[128], *end = text;
        for (int count = rand_r(&seed) % 20; count > 0; count--)
            end = stpcpy(end, pieces[rand_r(&seed) % COUNT_OF(pieces)]);
        stpcpy(end, " --token=hush");
        char **masked =
            secrets_mask((char *[]){rand_r(&seed) % 2 ? "sort" : "python", "-c", text, text}, 4);
        assert_null(strstr(masked[2], "hush"));
        assert_null(strstr(masked[3], "hush"));
        secrets_free(masked);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_ring_loses_tears_and_reorders_nothing),
        cmocka_unit_test(any_mix_of_gaps_reads_back_with_exact_totals),
        cmocka_unit_test(a_new_peak_is_summarised_soon_even_after_a_week),
        cmocka_unit_test(the_audit_pairs_in_either_order_and_only_once),
        cmocka_unit_test(the_audit_knows_how_cupti_names_arrays_mappings_and_graphs),
        cmocka_unit_test(a_secret_is_masked_whatever_comes_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
