#include "interpose/frameworks/torch_stats.h"

#include "base/macros.h"
#include "interpose/core/state/device.h"
#include "pool/size_class.h"

static struct torch_stats stats_of[MAX_DEVICES];

static void change(struct torch_stat *stat, int64_t by)
{
    stat->current += by;
    stat->peak = stat->current > stat->peak ? stat->current : stat->peak;
    *(by > 0 ? &stat->added : &stat->removed) += by > 0 ? by : -by;
}

static void change_both(struct torch_stat groups[], enum torch_size_group group, int64_t by)
{
    change(&groups[ALL_SIZES], by);
    change(&groups[group], by);
}

/* The arena maps and unmaps without telling us, so reserved bytes are read from its budget. */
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
    enum torch_size_group group = size <= TORCH_SMALL_TENSOR_BYTES ? SMALL_SIZES : LARGE_SIZES;
    int64_t bytes = sign * (int64_t)round_up(size, DRIVER_ALIGNMENT);
    change_both(stats->of[ALLOCATED_COUNT], group, sign);
    change_both(stats->of[ACTIVE_COUNT], group, sign);
    change_both(stats->of[ALLOCATED_BYTES], group, bytes);
    change_both(stats->of[ACTIVE_BYTES], group, bytes);
    change_both(stats->of[REQUESTED_BYTES], group, sign * (int64_t)size);
    return sign > 0 ? with_reserved(device) : stats;
}

static struct torch_stat *figure_in(void *device_stats, enum torch_figure figure, size_t gap_bytes)
{
    return (struct torch_stat *)((char *)device_stats + TORCH_FIGURE_OFFSET(figure, gap_bytes));
}

/* A layout check: true of a statistic, and not of a pointer or container at its offset. */
static bool adds_up(const struct torch_stat groups[])
{
    return (uint64_t)groups[ALL_SIZES].current ==
               (uint64_t)groups[SMALL_SIZES].current + groups[LARGE_SIZES].current &&
           (uint64_t)groups[ALL_SIZES].added ==
               (uint64_t)groups[SMALL_SIZES].added + groups[LARGE_SIZES].added &&
           groups[ALL_SIZES].current <= groups[ALL_SIZES].peak;
}

bool torch_stats_add_to(int device, void *device_stats, size_t gap_bytes)
{
    for (enum torch_figure figure = 0; figure < TORCH_FIGURES; figure++)
        if (!adds_up(figure_in(device_stats, figure, gap_bytes)))
            return false;
    const struct torch_stats *stats = with_reserved(device);
    for (enum torch_figure figure = 0; figure < TORCH_FIGURES; figure++) {
        struct torch_stat *theirs = figure_in(device_stats, figure, gap_bytes);
        const struct torch_stat *ours = stats->of[figure];
        for (enum torch_size_group group = 0; group < SIZE_GROUPS; group++) {
            theirs[group].current += ours[group].current;
            theirs[group].peak += ours[group].peak;
            theirs[group].added += ours[group].added;
            theirs[group].removed += ours[group].removed;
        }
    }
    return true;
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
