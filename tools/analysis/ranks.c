#include "tools/analysis/ranks.h"

#include <stdlib.h>
#include <string.h>

enum {
    OUTLIER_PERCENT = 5, /* ranks differ by less than this through their batches alone */
    STRAY_PERCENT = 50,  /* past this share of its main GPU's use, a context is no stray */
};

static bool is_on_device(const struct user *user)
{
    return user->account->memory == MEMORY_DEVICE;
}

static int in_run_order(const struct user *a, const struct user *b)
{
    return SMALLER_FIRST(a->process, b->process);
}

static int lowest_first(const void *a, const void *b)
{
    const struct user *x = a, *y = b;
    int order = LARGER_FIRST(y->account->used_bytes, x->account->used_bytes);
    return order ? order : in_run_order(x, y);
}

static int highest_first(const void *a, const void *b)
{
    const struct user *x = a, *y = b;
    int order = LARGER_FIRST(is_on_device(x), is_on_device(y));
    order = order ? order : LARGER_FIRST(x->account->used_bytes, y->account->used_bytes);
    return order ? order : in_run_order(x, y);
}

static int32_t rank_of(const struct process_stats *process)
{
    return process->process->info->rank;
}

/* A rank's helper processes inherit its number, so the largest of them stands for it. */
static user_list members_of(const struct process_stats *first, size_t count)
{
    user_list members = {0};
    for (const struct process_stats *process = first; process < first + count; process++) {
        struct user user = {process, main_account(process)};
        struct user *last = members.count ? &members.items[members.count - 1] : NULL;
        if (!user.account || (last && is_on_device(last) && !is_on_device(&user)))
            continue;
        if (last && is_on_device(&user) && !is_on_device(last))
            members.count = 0;
        if (!members.count || rank_of(process) == NO_RANK ||
            rank_of(process) != rank_of(last->process))
            *ARRAY_PUSH(&members) = user;
        else if (user.account->used_bytes > last->account->used_bytes)
            *last = user;
    }
    ARRAY_SORT(&members, lowest_first);
    return members;
}

static int by_difference(const void *a, const void *b)
{
    const struct line_difference *x = a, *y = b;
    int order = LARGER_FIRST(distance(x->outlier_bytes, x->typical_bytes),
                             distance(y->outlier_bytes, y->typical_bytes));
    return order ? order : strverscmp(x->line->name, y->line->name);
}

static struct line_difference *difference_of(struct addr_map *map, const struct line *line)
{
    struct line_difference *difference = must(addr_map_put(map, (uintptr_t)line));
    difference->line = line;
    return difference;
}

static void find_differences(struct role_group *group)
{
    struct addr_map map = ADDR_MAP_OF(struct line_difference);
    FOR_EACH (amount, &group->outlier->account->lines)
        difference_of(&map, amount->line)->outlier_bytes = amount->bytes;
    FOR_EACH (amount, &group->typical->account->lines)
        difference_of(&map, amount->line)->typical_bytes = amount->bytes;

    size_t cursor = 0;
    for (const struct line_difference *line; (line = addr_map_next(&map, &cursor));)
        if (line->outlier_bytes != line->typical_bytes)
            *ARRAY_PUSH(&group->differences) = *line;
    addr_map_clear(&map);
    ARRAY_SORT(&group->differences, by_difference);
}

static void find_outlier(struct role_group *group)
{
    const struct user *lowest = group->members.items, *highest = lowest + group->members.count - 1;
    group->typical = lowest + (highest - lowest) / 2;
    uint64_t median = group->typical->account->used_bytes;
    uint64_t below = median - lowest->account->used_bytes;
    uint64_t above = highest->account->used_bytes - median;
    if (max_u64(below, above) <= median / 100 * OUTLIER_PERCENT)
        return;
    group->outlier = above >= below ? highest : lowest;
    find_differences(group);
}

static bool same_group(const struct process_stats *a, const struct process_stats *b)
{
    return strcmp(a->process->info->role, b->process->info->role) == 0 &&
           (rank_of(a) == NO_RANK) == (rank_of(b) == NO_RANK);
}

static void group_by_role(struct ranks *ranks, const struct run_stats *stats)
{
    const struct process_stats *first = stats->processes.items;
    for (const struct process_stats *end = first + stats->processes.count; first < end;) {
        struct role_group *group = ARRAY_PUSH(&ranks->groups);
        group->role = first->process->info->role;
        while (first + group->process_count < end &&
               same_group(first, first + group->process_count))
            group->process_count++;
        group->members = members_of(first, group->process_count);
        if (group->members.count)
            find_outlier(group);
        first += group->process_count;
    }
}

static bool is_resident(const struct user *user)
{
    return main_account(user->process) == user->account;
}

static bool looks_stray(const struct user *user)
{
    const struct account_stats *home = main_account(user->process);
    if (!user->account->context_line || home == user->account)
        return false;
    return user->account->used_bytes == 0 ||
           user->account->used_bytes <= home->used_bytes / 100 * STRAY_PERCENT;
}

static void find_strays(struct ranks *ranks, const user_list *users)
{
    const struct user *resident = NULL;
    FOR_EACH (user, users)
        if (is_resident(user) && (!resident || highest_first(user, resident) < 0))
            resident = user;
    FOR_EACH (user, users)
        if (resident && looks_stray(user))
            *ARRAY_PUSH(&ranks->strays) = (struct stray_context){*user, resident->process};
}

static void share_gpu(struct ranks *ranks, const struct user *first, size_t count)
{
    struct shared_gpu *gpu = ARRAY_PUSH(&ranks->shared_gpus);
    struct footprint sum = {0};
    for (const struct user *user = first; user < first + count; user++) {
        *ARRAY_PUSH(&gpu->users) = *user;
        footprint_add(&sum, &user->account->footprint);
    }
    gpu->peak_bytes = footprint_peak(&sum);
    find_strays(ranks, &gpu->users);
}

static int by_uuid(const void *a, const void *b)
{
    const struct user *x = a, *y = b;
    int order = strcmp(x->account->uuid, y->account->uuid);
    return order ? order : in_run_order(x, y);
}

static int fullest_first(const void *a, const void *b)
{
    const struct shared_gpu *x = a, *y = b;
    int order = LARGER_FIRST(x->peak_bytes, y->peak_bytes);
    return order ? order : by_uuid(x->users.items, y->users.items);
}

/* Device numbers differ from process to process, so a GPU is known by its UUID. */
static void group_by_gpu(struct ranks *ranks, const struct run_stats *stats)
{
    user_list users = {0};
    FOR_EACH (process, &stats->processes)
        FOR_EACH (account, &process->accounts)
            if (account->memory == MEMORY_DEVICE && *account->uuid)
                *ARRAY_PUSH(&users) = (struct user){process, account};
    ARRAY_SORT(&users, by_uuid);

    for (size_t first = 0, end = 0; first < users.count; first = end) {
        const char *uuid = users.items[first].account->uuid;
        while (end < users.count && strcmp(users.items[end].account->uuid, uuid) == 0)
            end++;
        if (end - first > 1)
            share_gpu(ranks, &users.items[first], end - first);
    }
    free(users.items);
    ARRAY_SORT(&ranks->shared_gpus, fullest_first);
}

static uint64_t failed_at_ns(const struct process_stats *process)
{
    return process->process->offset_ns + process->failure.report.request.t_ns;
}

struct ranks ranks_compare(const struct run_stats *stats)
{
    struct ranks ranks = {0};
    group_by_role(&ranks, stats);
    group_by_gpu(&ranks, stats);
    FOR_EACH (process, &stats->processes) {
        if (main_account(process))
            *ARRAY_PUSH(&ranks.by_peak) = (struct user){process, main_account(process)};
        if (ran_out_of_memory(process) &&
            (!ranks.first_to_fail || failed_at_ns(process) < failed_at_ns(ranks.first_to_fail)))
            ranks.first_to_fail = process;
    }
    ARRAY_SORT(&ranks.by_peak, highest_first);
    return ranks;
}

void ranks_clear(struct ranks *ranks)
{
    FOR_EACH (group, &ranks->groups) {
        free(group->members.items);
        free(group->differences.items);
    }
    FOR_EACH (gpu, &ranks->shared_gpus)
        free(gpu->users.items);
    free(ranks->groups.items);
    free(ranks->shared_gpus.items);
    free(ranks->strays.items);
    free(ranks->by_peak.items);
}

const struct process_stats *ranks_focus(const struct ranks *ranks, const struct run_stats *stats)
{
    if (ranks->first_to_fail)
        return ranks->first_to_fail;
    return ranks->by_peak.count ? ranks->by_peak.items[0].process : stats->processes.items;
}

bool ranks_compare_beside(struct compared_run *compared, const struct run *run,
                          analysis_fn *analyse, void *context)
{
    if (!stats_compute_beside(&compared->stats, run, analyse, context))
        return false;
    compared->ranks = ranks_compare(&compared->stats);
    return true;
}

void compared_run_clear(struct compared_run *compared)
{
    ranks_clear(&compared->ranks);
    stats_clear(&compared->stats);
}
