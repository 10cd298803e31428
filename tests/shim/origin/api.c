/* Uses all of mempool.h, as a program built without -fPIE and with nothing linked for it. */
#include <inttypes.h>

#include "interpose/mempool.h"
#include "tests/shim/origin/device.h"

enum { BLOCK_BYTES = 4 << 20, BEYOND_THE_DEPTH_LIMIT = 100 };

static void print_totals(int device)
{
    struct mempool_totals totals;
    int known = mempool_get_totals(device, &totals);
    printf("%d %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", known, totals.held_bytes, totals.live_bytes,
           totals.peak_live_bytes);
}

static void use_totals_and_trim(void)
{
    CUdeviceptr block;
    must_succeed(cuMemAlloc(&block, BLOCK_BYTES));
    print_totals(0);
    must_succeed(cuMemFree(block));
    print_totals(MEMPOOL_ALL_DEVICES);
    mempool_trim();
    print_totals(0);
    print_totals(1000);
}

static void use_scopes(void)
{
    char name[] = "encoder";
    mempool_scope_push(name);
    name[0] = '\0';
    allocate_and_free(1);
    mempool_scope_push(NULL);
    allocate_and_free(2);
    mempool_scope_pop();
    for (int i = 0; i < BEYOND_THE_DEPTH_LIMIT; i++)
        mempool_scope_push("deep");
    allocate_and_free(3);
    for (int i = 0; i < BEYOND_THE_DEPTH_LIMIT; i++)
        mempool_scope_pop();
    mempool_scope_pop();
    allocate_and_free(4);
    mempool_scope_pop();
    mempool_scope_pop();
    allocate_and_free(5);
}

int main(void)
{
    printf("%d\n", mempool_is_loaded());
    mempool_scope_push("model");
    print_totals(0);
    use_device();
    use_totals_and_trim();
    use_scopes();
    mempool_step();
    mempool_stop();
    allocate_and_free(6);
    mempool_start();
    allocate_and_free(7);
}
