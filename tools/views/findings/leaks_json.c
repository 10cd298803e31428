/* What `leaks` found, as JSON. */
#include "tools/views/findings.h"
#include "tools/views/json.h"
#include "trace/format/format.h"

static json_t *with_growth(json_t *object, struct growth growth)
{
    json_put(object, "bytes_per_step",
             growth.per_step > 0 ? json_u64(whole_bytes(growth.per_step)) : json_null());
    json_put(object, "bytes_per_second", json_real(growth.per_second));
    return object;
}

static json_t *leak_json(json_t *object, const struct leak *leak, bool stacks)
{
    static const char *const kinds[GROWTH_KINDS] = {"in_use", "framework_cache", "driver",
                                                    "unexplained", "driver_pools"};
    json_put(object, "kind", json_text(kinds[leak->kind]));
    json_put(object, "via", json_text(via_words[leak->via]));
    json_put_u64(object, "live_bytes", leak->live.bytes);
    json_put_u64(object, "blocks", leak->live.count);
    json_put_u64(object, "until_ns", (uint64_t)leak->until.t_ns);
    json_put_u64(object, "until_step", (uint64_t)leak->until.steps);
    json_put(object, "library_line", line_json(leak->library_line));
    json_put(object, "mechanism", json_text(leak->mechanism ? leak->mechanism->key : NULL));
    if (stacks)
        json_put(object, "stack", stack_json(&leak->frames));
    return with_growth(object, leak->growth);
}

static json_t *left_json(const struct account_leaks *account, double rate)
{
    uint64_t left = leaks_left(account, rate);
    return left == UINT64_MAX ? json_null() : json_u64(left);
}

static json_t *account_leaks_json(const struct account_leaks *account, uint64_t top, bool stacks)
{
    json_t *lines = json_array(), *sawtooths = json_array();
    for (size_t i = 0; i < min_u64(top, account->lines.count); i++) {
        const struct leak *leak = &account->lines.items[i];
        json_t *line = leak_json(line_json(leak->line), leak, stacks);
        json_put(line, "in_graph", json_boolean(leak->in_graph));
        json_push(lines, line);
    }
    for (size_t i = 0; i < min_u64(top, account->sawtooths.count); i++) {
        const struct leak *leak = &account->sawtooths.items[i];
        json_t *line = with_growth(line_json(leak->line), leak->growth);
        json_put_u64(line, "bursts", leak->sawtooth.bursts);
        json_put_u64(line, "most_bytes", leak->sawtooth.most_bytes);
        json_push(sawtooths, line);
    }
    json_t *object = with_growth(place_json(&account->place), account->growth);
    json_put(object, "room_bytes",
             account->room_known ? json_u64(account->room_bytes) : json_null());
    json_put(object, "steps_left", left_json(account, account->growth.per_step));
    json_put(object, "left_ns", left_json(account, account->growth.per_second / NS_PER_S));
    json_put(object, "retained_graph", json_boolean(account->retained_graph));
    json_put(object, "lines", lines);
    json_put(object, "freed_in_bursts", sawtooths);
    return object;
}

static json_t *list_json(const leak_list *list, uint64_t top, bool stacks)
{
    json_t *array = json_array();
    for (size_t i = 0; i < min_u64(top, list->count); i++) {
        json_t *object = place_json(&list->items[i].place);
        json_put(object, "line", line_json(list->items[i].line));
        json_push(array, leak_json(object, &list->items[i], stacks));
    }
    return array;
}

static const char *judged_over(const struct leaks *leaks)
{
    if (leaks->blind_spots[BLIND_TOO_SHORT])
        return NULL;
    if (leaks->outline.gaps.count)
        return "summaries";
    return leaks->outline.steps.source == STEPS_NONE ? "time" : "steps";
}

json_t *leaks_json(const struct leaks *leaks, uint64_t top, bool stacks)
{
    static const char *const verdicts[] = {[VERDICT_NONE] = "none",
                                           [VERDICT_LEVELS_OFF] = "levels_off",
                                           [VERDICT_UNKNOWN] = "unknown",
                                           [VERDICT_GROWS] = "grows"};
    json_t *accounts = json_array(), *spots = json_array();
    FOR_EACH (account, &leaks->accounts)
        json_push(accounts, account_leaks_json(account, top, stacks));
    for (int spot = 0; spot < BLIND_SPOTS; spot++)
        if (leaks->blind_spots[spot])
            json_push(spots, json_text(blind_spot_texts[spot].key));
    json_t *object = outline_json(&leaks->outline);
    json_put(object, "verdict", json_text(verdicts[leaks->verdict]));
    json_put(object, "blind_spots", spots);
    json_put(object, "judged_over", json_text(judged_over(leaks)));
    json_put(object, "memory", accounts);
    json_put(object, "levelled_off", list_json(&leaks->levelled, top, stacks));
    json_put(object, "undecided", list_json(&leaks->undecided, top, stacks));
    json_put(object, "temporaries", list_json(&leaks->temporaries, top, stacks));
    json_put(object, "caches", list_json(&leaks->caches, top, stacks));
    return object;
}
