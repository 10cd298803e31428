#include "interpose/frameworks/torch_stats.h"

#include "base/macros.h"
#include "interpose/core/device.h"
#include "pool/size_class.h"

#define SMALL_TENSOR_BYTES MIB /* the largest that PyTorch counts in its small pool */

static struct torch_stats stats_of[MAX_DEVICES];

static void change(struct torch_stat *stat, int64_t by)
{
    stat->current += by;
    stat->peak = stat->current > stat->peak ? stat->current : stat->peak;
    *(by > 0 ? &stat->added : &stat->removed) += by > 0 ? by : -by;
}

static void change_both(struct torch_stat groups[], enum size_group group, int64_t by)
{
    change(&groups[ALL_SIZES], by);
    change(&groups[group], by);
}

/* The arena maps and unmaps by itself, so what it holds is read and not counted. */
static struct torch_stats *with_reserved(int device)
{
    struct torch_stats *stats = &stats_of[device];
    int64_t held = stats->of[ALLOCATED_BYTES][ALL_SIZES].current +
                   (int64_t)devices[device].budget.cached_bytes;
    struct torch_stat *reserved = stats->of[RESERVED_BYTES];
    change_both(reserved, LARGE_SIZES, held - reserved[ALL_SIZES].current);
    return stats;
}

const struct torch_stats *torch_stats_count(int device, uint64_t size, int sign)
{
    struct torch_stats *stats = &stats_of[device];
    enum size_group group = size <= SMALL_TENSOR_BYTES ? SMALL_SIZES : LARGE_SIZES;
    int64_t bytes = sign * (int64_t)round_up(size, DRIVER_ALIGNMENT);
    change_both(stats->of[ALLOCATED_COUNT], group, sign);
    change_both(stats->of[ACTIVE_COUNT], group, sign);
    change_both(stats->of[ALLOCATED_BYTES], group, bytes);
    change_both(stats->of[ACTIVE_BYTES], group, bytes);
    change_both(stats->of[REQUESTED_BYTES], group, sign * (int64_t)size);
    return sign > 0 ? with_reserved(device) : stats;
}

void torch_stats_add_to(int device, struct torch_stats *theirs)
{
    const struct torch_stats *ours = with_reserved(device);
    for (size_t i = 0; i < COUNT_OF(ours->all); i++) {
        theirs->all[i].current += ours->all[i].current;
        theirs->all[i].peak += ours->all[i].peak;
        theirs->all[i].added += ours->all[i].added;
        theirs->all[i].removed += ours->all[i].removed;
    }
}

void torch_stats_reset_peaks(int device)
{
    struct torch_stats *stats = with_reserved(device);
    for (size_t i = 0; i < COUNT_OF(stats->all); i++)
        stats->all[i].peak = stats->all[i].current;
}

void torch_stats_reset_sums(int device)
{
    struct torch_stats *stats = &stats_of[device];
    for (size_t i = 0; i < COUNT_OF(stats->all); i++)
        stats->all[i].added = stats->all[i].removed = 0;
}
