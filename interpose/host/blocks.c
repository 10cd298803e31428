#include "interpose/host/blocks.h"

#include <pthread.h>
#include <string.h>

#include "base/addr_map.h"

_Atomic uint32_t block_buckets[1 << BLOCK_BUCKET_BITS];

/* Never record an event with this held: recording may wait for the trace's writer thread, which
 * calls free, and so takes this lock. */
static pthread_mutex_t lock;
static struct addr_map sizes;

bool blocks_add(const void *block, uint64_t size)
{
    pthread_mutex_lock(&lock);
    uint64_t *entry = addr_map_put(&sizes, (uintptr_t)block);
    if (entry) {
        *entry = size;
        atomic_fetch_add_explicit(bucket_of(block), 1, memory_order_relaxed);
    }
    pthread_mutex_unlock(&lock);
    return entry;
}

uint64_t blocks_remove(const void *block)
{
    pthread_mutex_lock(&lock);
    uint64_t *entry = addr_map_get(&sizes, (uintptr_t)block);
    uint64_t size = entry ? *entry : 0;
    if (entry) {
        addr_map_remove(&sizes, entry);
        atomic_fetch_sub_explicit(bucket_of(block), 1, memory_order_relaxed);
    }
    pthread_mutex_unlock(&lock);
    return size;
}

void blocks_reset(void)
{
    if (sizes.capacity)
        memset((void *)block_buckets, 0, sizeof block_buckets);
    sizes = ADDR_MAP_OF(uint64_t);
    pthread_mutex_init(&lock, NULL);
}
