/* Lines, ledgers, peaks and failures as JSON. */
#include "tools/views/findings.h"
#include "tools/views/json.h"
#include "tools/views/model/categories.h"
#include "tools/views/model/modules.h"
#include "tools/views/process_peak.h"
#include "trace/format/format.h"

json_t *line_json(const struct line *line)
{
    if (!line)
        return json_null();
    return must(json_pack("{s:o, s:o, s:I, s:o}", "line", json_text(line->name), "file",
                          json_text(line->file), "number", (json_int_t)line->number, "function",
                          json_text(line->function)));
}

json_t *breakdown_json(const struct breakdown *breakdown)
{
    json_t *shares = json_object();
    for (enum share share = 0; share < SHARES; share++)
        json_put_u64(shares, share_key(share), breakdown->bytes[share]);
    return must(json_pack("{s:o, s:o, s:o}", "total_bytes", json_u64(breakdown->total_bytes),
                          "shares", shares, "remainder_bytes",
                          breakdown->has_driver_figure ? json_u64(breakdown->remainder_bytes)
                                                       : json_null()));
}

json_t *stack_json(const line_list *frames)
{
    json_t *array = json_array();
    FOR_EACH (frame, frames)
        json_push(array, json_text((*frame)->name));
    return array;
}

static json_t *lines_json(const line_amounts *lines, const stack_list *stacks, uint64_t top)
{
    json_t *array = json_array();
    for (size_t i = 0; i < min_u64(lines->count, top); i++) {
        const struct line_amount *amount = &lines->items[i];
        json_t *object = line_json(amount->line);
        json_put_u64(object, "bytes", amount->bytes);
        json_put_u64(object, "count", amount->count);
        json_put(object, "owner",
                 json_text(amount->owner < OWNERS ? owner_words[amount->owner] : NULL));
        if (stacks && i < stacks->count)
            json_put(object, "stack", stack_json(&stacks->items[i]));
        json_push(array, object);
    }
    return array;
}

/* For scopes and autograd nodes, which have only a name. */
static json_t *named_json(const line_amounts *amounts, const char *key, uint64_t top)
{
    json_t *array = json_array();
    for (size_t i = 0; i < min_u64(amounts->count, top); i++) {
        const struct line_amount *amount = &amounts->items[i];
        json_push(array, json_pack("{s:o, s:o, s:o}", key, json_text(amount->line->name), "bytes",
                                   json_u64(amount->bytes), "count", json_u64(amount->count)));
    }
    return array;
}

json_t *account_json(const struct account_stats *account)
{
    return place_json(&(struct place){.device = account->device, .memory = account->memory});
}

json_t *peak_json(const struct account_stats *account, uint64_t top)
{
    json_t *object = account_json(account);
    json_put_u64(object, "used_bytes", account->used_bytes);
    json_put_u64(object, "t_ns", account->peak.t_ns);
    json_put_u64(object, "steps_passed", account->peak.step);
    put_categories(object, &account->categories, &account->categories.at_peak);
    json_put(object, "ledger", breakdown_json(&account->breakdown));
    json_put(object, "lines", lines_json(&account->lines, &account->stacks, top));
    json_put(object, "library_lines", lines_json(&account->library_lines, NULL, top));
    json_put(object, "parts", lines_json(&account->parts, NULL, top));
    json_put(object, "modules", module_tree_json(&account->modules));
    json_put(object, "process_peak", process_peak_json(account, top));
    json_put(object, "scopes", named_json(&account->scopes, "scope", top));
    json_put(object, "backward", named_json(&account->nodes, "node", top));
    return object;
}

static json_t *cause_json(enum oom_cause cause)
{
    return cause == CAUSE_NONE ? json_null() : json_text(oom_cause_key(cause));
}

static json_t *request_json(const struct failure_stats *failure)
{
    const struct event *request = &failure->report.request;
    json_t *object = line_json(failure->line);
    json_put(object, "library_line", line_json(failure->library_line));
    json_put_u64(object, "bytes", request->size);
    json_put(object, "mem", json_text(memory_words[request->memory]));
    json_put(object, "dev", request->device == NO_DEVICE ? json_null() : json_u64(request->device));
    json_put(object, "owner", json_text(owner_words[request->owner]));
    json_put(object, "is_tensor", json_boolean(request->flags & FLAG_TENSOR));
    return object;
}

json_t *failure_json(const struct failure_stats *failure, uint64_t top)
{
    const struct oom_report *report = &failure->report;
    if (report->cause == CAUSE_NONE)
        return json_null();
    json_t *object = json_object();
    json_put(object, "cause", cause_json(report->cause));
    json_put(object, "also", cause_json(report->also));
    json_put(object, "explanation", json_text(oom_describe_cause(report, report->cause).text));
    json_put(object, "also_explanation",
             report->also == CAUSE_NONE ? json_null()
                                        : json_text(oom_describe_cause(report, report->also).text));
    json_put(object, "mechanism",
             oom_blames(report, CAUSE_MECHANISM) ? json_text(report->mechanism->key) : json_null());
    json_put(object, "advice", json_text(oom_advice(report).text));
    json_put(object, "request", request_json(failure));
    json_put_u64(object, "t_ns", report->request.t_ns);
    json_put_u64(object, "steps_passed", report->step);
    json_put_u64(object, "free_bytes", report->free_bytes);
    json_put_u64(object, "lacking_bytes", report->lacking_bytes);
    json_put_u64(object, "cause_bytes", report->cause_bytes[report->cause]);
    json_put_u64(object, "capacity_bytes", report->capacity_bytes);
    json_put_u64(object, "other_processes_bytes", report->cause_bytes[CAUSE_OTHER_PROCESS]);
    put_categories(object, &failure->categories, &failure->categories.at_failure);
    json_put(object, "ledger", breakdown_json(&report->breakdown));
    json_put(object, "lines", lines_json(&failure->lines, &failure->stacks, top));
    json_put(object, "library_lines", lines_json(&failure->library_lines, NULL, top));
    json_put(object, "backward", named_json(&failure->nodes, "node", top));
    json_put(object, "parts", lines_json(&failure->parts, NULL, top));
    json_put(object, "modules", module_tree_json(&failure->modules));
    json_put(object, "blamed_lines", lines_json(&failure->blamed, NULL, top));
    json_put(object, "pinning_lines", lines_json(&failure->pinning, NULL, top));
    return object;
}
