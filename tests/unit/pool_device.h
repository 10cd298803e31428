/* A device for the pool's tests. It fails the test when a pool breaks its side of the contract: by
 * giving back what it doesn't hold, mapping twice, or waiting where the program doesn't. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/units.h"
#include "pool/arena/spans.h"

enum { MAX_ALLOCATIONS = 4096, DRIVER_FAULT = 700 };

struct device {
    struct pool_budget budget;
    struct range allocations[MAX_ALLOCATIONS];
    size_t allocation_count;
    uint64_t held_bytes;
    uint64_t foreign_bytes; /* held by a neighbour */
    uint64_t next_addr;
    unsigned acquires, releases, barriers, waits, looks;
    uint64_t look_ns;
    int fault;         /* what the next call that can fail returns */
    bool busy;         /* work ends only when it is waited for */
    bool may_not_wait; /* an allocation is under way, and nothing has failed */
};

static inline bool overlap(struct range a, struct range b)
{
    return a.addr < range_end(b) && b.addr < range_end(a);
}

static inline uint64_t device_free_bytes(void *user)
{
    const struct device *device = user;
    return minus_or_zero(device->budget.capacity_bytes, device->held_bytes + device->foreign_bytes);
}

static inline uint64_t device_look(void *user, uint64_t *took_ns)
{
    struct device *device = user;
    device->looks++;
    *took_ns = device->look_ns;
    return device_free_bytes(device);
}

static inline int device_fault(struct device *device)
{
    int status = device->fault;
    device->fault = POOL_OK;
    return status;
}

static inline int device_map(void *user, uint64_t addr, uint64_t size)
{
    struct device *device = user;
    struct range range = {addr, size};
    int status = device_fault(device);
    bool full = device->budget.capacity_bytes && driver_rounded(size) > device_free_bytes(device);
    if (status != POOL_OK || full) {
        device->may_not_wait = false;
        return status != POOL_OK ? status : POOL_NO_MEMORY;
    }
    for (size_t i = 0; i < device->allocation_count; i++)
        if (overlap(device->allocations[i], range))
            fail_msg("an address is mapped twice");
    assert_true(device->allocation_count < MAX_ALLOCATIONS);
    device->allocations[device->allocation_count++] = range;
    device->held_bytes += driver_rounded(size);
    device->acquires++;
    return POOL_OK;
}

static inline int device_unmap(void *user, uint64_t addr, uint64_t size)
{
    struct device *device = user;
    size_t i = 0;
    while (i < device->allocation_count && device->allocations[i].addr != addr)
        i++;
    assert_true(i < device->allocation_count && device->allocations[i].bytes == size);
    device->allocations[i] = device->allocations[--device->allocation_count];
    device->held_bytes -= driver_rounded(size);
    device->releases++;
    return POOL_OK;
}

static inline int device_reserve(void *user, uint64_t size, uint64_t *addr)
{
    struct device *device = user;
    *addr = device->next_addr + DRIVER_PAGE_BYTES;
    device->next_addr = *addr + round_up(size, DRIVER_PAGE_BYTES);
    return POOL_OK;
}

static inline int device_acquire(void *user, uint64_t size, uint64_t *addr)
{
    device_reserve(user, size, addr);
    return device_map(user, *addr, size);
}

static inline int device_drain(void *user)
{
    struct device *device = user;
    assert_false(device->may_not_wait);
    device->waits++;
    return POOL_OK;
}

static inline void device_release(void *user, uint64_t addr, uint64_t size)
{
    device_drain(user);
    device_unmap(user, addr, size);
}

static inline int device_barrier(void *user)
{
    ((struct device *)user)->barriers++;
    return device_fault(user);
}

static inline uint64_t device_finished(void *user, uint64_t epoch)
{
    return ((struct device *)user)->busy ? 0 : epoch;
}

/* One pool on a device of its own. */
struct bench {
    struct device device;
    struct options options;
    struct pool *pool;
    uint64_t now_ns;
};

/* Change the options and the budget, then call bench_start. */
static inline int bench_set_up(void **state)
{
    struct bench *bench = *state = test_calloc(1, sizeof *bench);
    bench->device.budget = (struct pool_budget){80 * GIB, .max_cached_bytes = OPTION_UNLIMITED};
    bench->options = options_default();
    return 0;
}

static inline struct bench *bench_start(struct bench *bench, enum pool_kind kind)
{
    static const struct pool_backend backend = {
        device_acquire, device_release, device_barrier,  device_look,           device_reserve,
        device_map,     device_unmap,   device_finished, .drain = device_drain,
    };
    pool_destroy(bench->pool);
    bench->options.pool = kind;
    bench->pool = pool_create(&bench->options, &bench->device.budget, &backend, &bench->device);
    return bench;
}

static inline int bench_tear_down(void **state)
{
    struct bench *bench = *state;
    const char *fault = pool_check(bench->pool);
    pool_destroy(bench->pool);
    const struct pool_budget *budget = &bench->device.budget;
    bool clean = !fault && !budget->live_bytes && !budget->slack_bytes && !budget->cached_bytes;
    test_free(bench);
    return clean ? 0 : -1;
}

#define BENCH_TEST(name) cmocka_unit_test_setup_teardown(name, bench_set_up, bench_tear_down)

static inline int try_take(struct bench *bench, uint64_t size, struct block **block)
{
    bench->device.may_not_wait = true;
    int status = pool_alloc(bench->pool, size, bench->now_ns, block);
    bench->device.may_not_wait = false;
    return status;
}

static inline struct block *take(struct bench *bench, uint64_t size)
{
    struct block *block = NULL;
    assert_int_equal(try_take(bench, size, &block), POOL_OK);
    return block;
}

static inline void give(struct bench *bench, struct block *block)
{
    pool_free(bench->pool, block, true, bench->now_ns);
}

/* As under MEMPOOL_FREE=barrier. */
static inline void give_in_use(struct bench *bench, struct block *block)
{
    pool_free(bench->pool, block, false, bench->now_ns);
}
