/* The comparison of ranks as JSON. Processes are cited by label. */
#include "tools/views/json.h"

static json_t *label_json(const struct process_stats *process)
{
    return json_text(process ? process->process->label : NULL);
}

static json_t *user_json(const struct user *user)
{
    if (!user)
        return json_null();
    json_t *object = account_json(user->account);
    json_put(object, "label", label_json(user->process));
    json_put_u64(object, "peak_used_bytes", user->account->used_bytes);
    json_put_u64(object, "peak_footprint_bytes", footprint_peak(&user->account->footprint));
    return object;
}

static json_t *group_json(const struct role_group *group, uint64_t top)
{
    json_t *lines = json_array();
    for (size_t i = 0; i < min_u64(group->differences.count, top); i++) {
        const struct line_difference *difference = &group->differences.items[i];
        json_t *line = line_json(difference->line);
        json_put_u64(line, "outlier_bytes", difference->outlier_bytes);
        json_put_u64(line, "typical_bytes", difference->typical_bytes);
        json_push(lines, line);
    }
    json_t *object = json_object();
    json_put(object, "role", json_text(*group->role ? group->role : NULL));
    json_put_u64(object, "processes", group->process_count);
    json_put(object, "typical", user_json(group->typical));
    json_put(object, "outlier", user_json(group->outlier));
    json_put(object, "differing_lines", lines);
    return object;
}

static json_t *gpu_json(const struct shared_gpu *gpu)
{
    json_t *users = json_array();
    FOR_EACH (user, &gpu->users)
        json_push(users, user_json(user));
    const struct user *first = gpu->users.items;
    json_t *object = json_object();
    json_put(object, "uuid", json_text(first->account->uuid));
    json_put(object, "host", json_text(first->process->process->info->host));
    json_put_u64(object, "capacity_bytes", first->account->capacity_bytes);
    json_put_u64(object, "peak_bytes", gpu->peak_bytes);
    json_put(object, "processes", users);
    return object;
}

static json_t *stray_json(const struct stray_context *context)
{
    const struct account_stats *account = context->stray.account;
    json_t *object = line_json(account->context_line);
    json_put(object, "label", label_json(context->stray.process));
    json_put(object, "on_gpu_of", label_json(context->resident));
    json_put(object, "uuid", json_text(account->uuid));
    json_put_u64(object, "bytes", footprint_peak(&account->footprint));
    return object;
}

json_t *ranks_json(const struct ranks *ranks, uint64_t top)
{
    json_t *groups = json_array(), *gpus = json_array(), *strays = json_array();
    FOR_EACH (group, &ranks->groups)
        json_push(groups, group_json(group, top));
    FOR_EACH (gpu, &ranks->shared_gpus)
        json_push(gpus, gpu_json(gpu));
    FOR_EACH (stray, &ranks->strays)
        json_push(strays, stray_json(stray));
    return must(json_pack("{s:o, s:o, s:o, s:o}", "groups", groups, "shared_gpus", gpus,
                          "stray_contexts", strays, "first_to_fail",
                          label_json(ranks->first_to_fail)));
}
