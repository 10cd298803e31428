#include "tools/live/live_json.h"

#include "base/control/uuid.h"

static json_t *lines_json(const sample_lines *lines, uint64_t most)
{
    json_t *array = json_array();
    for (size_t i = 0; i < min_u64(lines->count, most); i++) {
        const struct sample_line *line = &lines->items[i];
        json_push(array, json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:b}", "name",
                                   json_text(line->name), "file", json_text(line->line->file),
                                   "line", json_u64(line->line->number), "function",
                                   json_text(line->line->function), "memory",
                                   json_text(sample_line_memory(line)), "bytes",
                                   json_u64(line->live.bytes), "count", json_u64(line->live.count),
                                   "rise_bytes", (json_int_t)floor_rise_bytes(&line->floor),
                                   "grows", line->grows));
    }
    return array;
}

static json_t *growth_json(const struct sample *sample, uint64_t most_lines)
{
    json_t *history = json_array();
    for (size_t i = 0; i < sample->totals.intervals; i++)
        json_push(history, json_u64(sample->totals.history_bytes[i]));
    return json_pack("{s:s, s:o, s:I, s:o, s:o, s:o, s:o}", "verdict",
                     live_growth_words[sample->growth], "reason", json_text(sample->blind_spot),
                     "rise_bytes", (json_int_t)sample->rise_bytes, "over_ns",
                     json_u64(sample->totals.compared_ns), "lines",
                     lines_json(&sample->rising, most_lines), "interval_ns",
                     json_u64(sample->totals.interval_ns), "history_bytes", history);
}

static json_t *shares_json(const struct breakdown *breakdown)
{
    json_t *shares = json_object();
    for (enum share share = 0; share < SHARES; share++)
        json_put_u64(shares, share_key(share), breakdown->bytes[share]);
    json_put_u64(shares, "remainder", breakdown->remainder_bytes);
    return shares;
}

static void put_traced(json_t *object, const struct sample *sample, uint64_t most_lines)
{
    const struct live_totals *totals = &sample->totals;
    json_put(object, "command", json_text(totals->command));
    json_put(object, "trace", json_text(*totals->trace_path ? totals->trace_path : NULL));
    json_put(object, "rank", totals->rank < 0 ? json_null() : json_u64(totals->rank));
    json_put(object, "gpu_name", json_text(totals->gpu_name));
    json_put(object, "notice", json_text(*totals->notice ? totals->notice : NULL));
    json_put_u64(object, "capacity_bytes", totals->capacity_bytes);
    json_put_u64(object, "process_bytes", totals->breakdown.total_bytes);
    json_put_u64(object, "in_use_bytes", totals->in_use_bytes);
    json_put_u64(object, "peak_bytes", totals->peak_bytes);
    json_put_u64(object, "pinned_bytes", totals->pinned_bytes);
    json_put_u64(object, "managed_bytes", totals->managed_bytes);
    json_put_u64(object, "steps", totals->steps);
    json_put_u64(object, "failures", totals->failures);
    json_put_u64(object, "retries", totals->retries);
    json_t *groups = json_object();
    for (enum share_group group = 0; group < SHARE_GROUPS; group++)
        json_put_u64(groups, share_group_words[group], sample_group_bytes(sample, group));
    json_put(object, "groups", groups);
    json_put(object, "shares", shares_json(&totals->breakdown));
    json_t *categories = json_object();
    for (enum category each = 0; each < CATEGORIES; each++)
        json_put_u64(categories, category_keys[each], totals->categories.of[each].bytes);
    json_put(object, "categories", categories);
    json_put(object, "lines", lines_json(&sample->largest, most_lines));
}

json_t *survey_json(const struct survey *survey, uint64_t most_lines)
{
    json_t *processes = json_array();
    FOR_EACH (process, &survey->all) {
        const struct sample *sample = &process->sample;
        json_t *object = json_pack(
            "{s:o, s:o, s:s, s:o, s:s}", "pid", process->pid ? json_u64(process->pid) : json_null(),
            "uid", json_u64(process->address.uid), "gpu",
            format_uuid("GPU", process->address.gpu).text, "program", json_text(process->name),
            "state", monitored_state_word(process));
        if (process->state == MONITORED_ANSWERED) {
            json_put(object, "device", json_integer(sample->reply.device));
            json_put(object, "traced", json_boolean(sample->is_traced));
            json_put_u64(object, "held_bytes", sample->held_bytes);
            json_put_u64(object, "moved_bytes", sample->reply.moved_bytes);
            if (sample->is_traced)
                put_traced(object, sample, most_lines);
            json_put(object, "growth", growth_json(sample, most_lines));
        }
        json_push(processes, object);
    }
    return json_pack("{s:o}", "processes", processes);
}
