/* Processes and their totals as JSON. */
#include "tools/views/json.h"
#include "tools/views/mechanisms.h"
#include "tools/views/model/categories.h"
#include "tools/views/process_peak.h"

json_t *process_json(const struct process *process)
{
    const struct process_info *info = process->info;
    json_t *argv = json_array();
    for (uint32_t i = 0; i < info->argc; i++)
        json_push(argv, json_text(info->argv[i]));

    json_t *object = json_object();
    json_put(object, "label", json_text(process->label));
    json_put(object, "trace", json_text(process->name));
    json_put(object, "host", json_text(info->host));
    json_put(object, "pid", json_integer(info->pid));
    json_put(object, "rank", info->rank == NO_RANK ? json_null() : json_integer(info->rank));
    json_put(object, "role", json_text(*info->role ? info->role : NULL));
    json_put(object, "job", json_text(*info->job ? info->job : NULL));
    json_put(object, "argv", argv);
    json_put(object, "pool", json_text(info->pool));
    json_put_u64(object, "offset_ns", process->offset_ns);
    return object;
}

static json_t *level_json(const struct account_stats *account, enum level level)
{
    const struct tally *tally = &account->tallies[level];
    json_t *object = json_object();
    json_put_u64(object, "allocs", tally->allocs);
    json_put_u64(object, "frees", tally->frees);
    json_put_u64(object, "min_bytes", tally->min_bytes);
    json_put(object, "mean_bytes", json_ratio(tally->sum_bytes, tally->allocs));
    json_put_u64(object, "max_bytes", tally->max_bytes);
    json_put_u64(object, "sum_bytes", tally->sum_bytes);
    json_put_u64(object, "peak_bytes", account->peak_bytes[level]);
    json_put_u64(object, "end_bytes", account->end_bytes[level]);
    return object;
}

static json_t *account_stats_json(const struct account_stats *account)
{
    json_t *object = account_json(account);
    json_put(object, "uuid", json_text(*account->uuid ? account->uuid : NULL));
    json_put(object, "name", json_text(*account->gpu_name ? account->gpu_name : NULL));
    json_put_u64(object, "capacity_bytes", account->capacity_bytes);
    json_put(object, "limit_bytes",
             account->limit_bytes ? json_u64(account->limit_bytes) : json_null());
    json_put(object, "tensor", level_json(account, LEVEL_TENSOR));
    json_put(object, "live", level_json(account, LEVEL_LIVE));
    json_put(object, "held", level_json(account, LEVEL_HELD));
    json_put_u64(object, "peak_used_bytes", account->used_bytes);
    put_categories(object, &account->categories, &account->categories.at_peak);
    json_put(object, "hit_rate", json_ratio(account->hits, account->tallies[LEVEL_LIVE].allocs));
    json_put_u64(object, "flushes", account->flushes);
    json_put(object, "only_blocks_known", json_boolean(account->breakdown.opaque_bytes));
    json_put(object, "ledger", breakdown_json(&account->breakdown));
    json_put(object, "process_peak", process_peak_json(account, 0));
    json_put(object, "ledger_at_end", breakdown_json(&account->end_breakdown));
    return object;
}

json_t *notices_json(void)
{
    json_t *array = json_array();
    for (char *const *text = notices_read(); *text; text++)
        json_push(array, json_text(*text));
    return array;
}

json_t *gaps_json(const struct gap *gaps, size_t count)
{
    json_t *array = json_array();
    for (const struct gap *gap = gaps; count--; gap++)
        json_push(array, json_pack("{s:o, s:o, s:s}", "from_ns", json_u64(gap->from_ns), "to_ns",
                                   json_u64(gap->to_ns), "reason", gap_words[gap->reason]));
    return array;
}

static json_t *audit_json(const struct process_stats *process)
{
    if (!process->end.audited && !process->missed.count)
        return json_null();
    return json_pack("{s:o, s:o, s:o}", "checked", json_u64(process->end.audited), "missed",
                     json_u64(process->missed.count), "missed_bytes",
                     json_u64(process->missed.bytes));
}

static json_t *process_stats_json(const struct process_stats *process)
{
    json_t *accounts = json_array();
    FOR_EACH (account, &process->accounts)
        json_push(accounts, account_stats_json(account));

    json_t *object = process_json(process->process);
    json_put(object, "status", process->ended ? json_integer(process->end.status) : json_null());
    json_put_u64(object, "length_ns", process->length_ns);
    json_put_u64(object, "events", process->events);
    json_put_u64(object, "steps", process->steps);
    json_put_u64(object, "failures", process->failures);
    json_put(object, "ran_out_of_memory", json_boolean(ran_out_of_memory(process)));
    json_put(object, "summary_stretches", gaps_json(process->gaps.items, process->gaps.count));
    json_put(object, "audit", audit_json(process));
    json_put(object, "memory", accounts);
    json_put(object, "mechanisms", mechanisms_json(&process->mechanisms));
    return object;
}

static json_t *times_json(const line_times *times, uint64_t top)
{
    json_t *array = json_array();
    for (size_t i = 0; i < min_u64(times->count, top); i++) {
        json_t *object = line_json(times->items[i].line);
        json_put_u64(object, "dur_ns", times->items[i].dur_ns);
        json_put_u64(object, "wait_ns", times->items[i].wait_ns);
        json_put_u64(object, "calls", times->items[i].calls);
        json_push(array, object);
    }
    return array;
}

json_t *stats_json(const struct run_stats *stats, const struct ranks *ranks, uint64_t top)
{
    json_t *processes = json_array();
    FOR_EACH (process, &stats->processes)
        json_push(processes, process_stats_json(process));

    const struct device_totals *totals = &stats->totals;
    json_t *object = json_object();
    json_put_u64(object, "allocs", totals->allocs);
    json_put_u64(object, "peak_live_bytes", totals->peak_bytes[LEVEL_LIVE]);
    json_put_u64(object, "peak_held_bytes", totals->peak_bytes[LEVEL_HELD]);
    json_put_u64(object, "peak_process_bytes", totals->peak_bytes[LEVEL_PROCESS]);
    json_put_u64(object, "driver_allocs", totals->driver_allocs);
    json_put_u64(object, "driver_bytes", totals->driver_bytes);
    json_put(object, "hit_rate", json_ratio(totals->hits, totals->allocs));
    json_put_u64(object, "tensors", totals->tensors);
    json_put_u64(object, "peak_tensor_bytes", totals->peak_bytes[LEVEL_TENSOR]);
    json_put_u64(object, "flushes", totals->flushes);
    json_put_u64(object, "failures", totals->failures);
    json_put_u64(object, "unix_ns", stats->run->unix_ns);
    json_put_u64(object, "length_ns", stats->length_ns);
    json_put(object, "lines_by_time", times_json(&stats->times, top));
    json_put(object, "ranks", ranks_json(ranks, top));
    json_put(object, "notices", notices_json());
    json_put(object, "processes", processes);
    return object;
}
