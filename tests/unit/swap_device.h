/* A device for the swapping arena's tests, whose frames hold real contents. It fails the test when
 * a page is unmapped under work that may use it, or a frame is used while a copy to it runs. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/addr_map.h"
#include "base/units.h"
#include "pool/swap/swap.h"

#include <cmocka.h>

enum { WORDS_PER_PAGE = 4, MOST_COPIES = 1024, REFUSES_ONE_IN = 40 };
#define PAGE_BYTES (2 * MIB)
#define WORD_BYTES (PAGE_BYTES / WORDS_PER_PAGE) /* what one word stands for */
#define LIMIT_BYTES (32 * MIB)

struct contents {
    uint32_t words[WORDS_PER_PAGE];
    uint64_t written_by, read_by; /* the latest copies, counted from 1 */
};

struct binding {
    struct contents *contents;
    bool writable;
    uint64_t used_by; /* the latest work that must not fault here */
    uint64_t read_by; /* the same, unless a drain fails */
};

struct copy {
    struct contents *from, *to;
    uint64_t first_word, words;
};

/* How many calls, after each of which work runs, and how many copies. */
struct progress {
    uint64_t work, copies;
};

static struct device {
    unsigned short random[3];
    uint64_t copy_ns;
    bool flaky;
    /* A copy at once misses every later write, and a late one is missed by every earlier read. */
    bool copies_late;
    bool drain_failed; /* in this call */

    struct addr_map bindings;
    uint64_t held_bytes[LOCATIONS];
    struct progress begun, marked, ended;
    struct copy copies[MOST_COPIES]; /* a ring */
    uint64_t background_moves;
    void (*check_move)(const struct move *move);
} device;

static uint64_t below(uint64_t bound)
{
    return (uint64_t)nrand48(device.random) % bound;
}

static bool refuses(void)
{
    return device.flaky && below(REFUSES_ONE_IN) == 0;
}

static struct contents *contents_of(const struct frame *frame)
{
    return (struct contents *)frame->handle;
}

static int reserve(void *user, uint64_t size, uint64_t *addr)
{
    (void)user, (void)size;
    *addr = GIB;
    return POOL_OK;
}

static int barrier(void *user)
{
    (void)user;
    return POOL_OK;
}

static uint64_t available_bytes(void *user)
{
    (void)user;
    return LIMIT_BYTES - device.held_bytes[ON_DEVICE];
}

static struct swap_link page_link(void *user)
{
    (void)user;
    return (struct swap_link){device.copy_ns, device.copy_ns / 2};
}

static uint64_t now_ns(void *user)
{
    (void)user;
    return device.begun.work * NS_PER_US;
}

static bool create(void *user, struct frame *frame)
{
    (void)user;
    if (refuses())
        return false;
    frame->handle = (uintptr_t)test_calloc(1, sizeof(struct contents));
    device.held_bytes[frame->location] += PAGE_BYTES;
    assert_true(device.held_bytes[ON_DEVICE] <= LIMIT_BYTES);
    return true;
}

static void destroy(void *user, const struct frame *frame)
{
    (void)user;
    struct contents *contents = contents_of(frame);
    assert_true(max_u64(contents->written_by, contents->read_by) <= device.ended.copies);
    test_free(contents);
    device.held_bytes[frame->location] -= PAGE_BYTES;
}

static bool map(void *user, uint64_t addr, const struct frame *frame, bool writable)
{
    (void)user;
    assert_null(addr_map_get(&device.bindings, addr));
    assert_true(contents_of(frame)->written_by <= device.ended.copies);
    if (refuses())
        return false;
    *(struct binding *)addr_map_put(&device.bindings, addr) =
        (struct binding){.contents = contents_of(frame), .writable = writable};
    return true;
}

static bool unmap(void *user, uint64_t addr, const struct frame *frame)
{
    (void)user;
    struct binding *binding = addr_map_get(&device.bindings, addr);
    assert_ptr_equal(binding->contents, contents_of(frame));
    assert_true(binding->used_by <= device.ended.work);
    assert_true(binding->read_by <= device.ended.work || device.drain_failed);
    if (refuses())
        return false;
    addr_map_remove(&device.bindings, binding);
    return true;
}

static void run_copy(const struct copy *copy)
{
    memcpy(copy->to->words + copy->first_word, copy->from->words + copy->first_word,
           copy->words * sizeof *copy->to->words);
}

static bool start_copy(void *user, const struct move *move)
{
    (void)user;
    if (refuses())
        return false;
    assert_true(device.begun.copies - device.ended.copies < MOST_COPIES);
    struct copy *copy = &device.copies[device.begun.copies++ % MOST_COPIES];
    *copy = (struct copy){contents_of(move->from), contents_of(move->to), move->offset / WORD_BYTES,
                          move->bytes / WORD_BYTES};
    assert_true(max_u64(copy->from->written_by, copy->to->read_by) <= device.ended.copies);
    copy->to->written_by = copy->from->read_by = device.begun.copies;
    if (!device.copies_late)
        run_copy(copy);
    return true;
}

static bool can_drain(void)
{
    bool refused = refuses();
    device.drain_failed |= refused;
    return !refused;
}

static bool record_event(void *user)
{
    (void)user;
    if (!can_drain())
        return false;
    device.marked = device.begun;
    return true;
}

static void run_to_event(void)
{
    for (uint64_t i = device.ended.copies; device.copies_late && i < device.marked.copies; i++)
        run_copy(&device.copies[i % MOST_COPIES]);
    device.ended = device.marked;
}

static bool wait_event(void *user)
{
    (void)user;
    if (!can_drain())
        return false;
    run_to_event();
    return true;
}

static void moved(void *user, const struct move *move)
{
    (void)user;
    device.background_moves += move->background;
    device.check_move(move);
}

static const struct swap_backend backend = {
    reserve, barrier, available_bytes, page_link,    now_ns,     create, destroy,
    map,     unmap,   start_copy,      record_event, wait_event, moved,
};

static struct binding *binding_at(uint64_t addr)
{
    return addr_map_get(&device.bindings, addr / PAGE_BYTES * PAGE_BYTES);
}

static uint32_t *word_at(uint64_t addr)
{
    return &binding_at(addr)->contents->words[addr % PAGE_BYTES / WORD_BYTES];
}
