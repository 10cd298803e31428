/* One device's memory of one kind, for the page. */
#include <stddef.h>

#include "base/macros.h"
#include "tools/report/data.h"
#include "tools/views/model/modules.h"
#include "tools/views/process_peak.h"
#include "trace/format/format.h"

/* Where stacks are deeper than this on average, the flame graph has fewer of them. */
enum { MEAN_FRAMES = 128 };

static uint64_t name_id(struct encoding *encoding, const struct line *line)
{
    uint64_t *known = must(addr_map_put(&encoding->name_ids, (uintptr_t)line));
    if (!*known) {
        json_push(encoding->names, json_text(line->name));
        *known = json_array_size(encoding->names);
    }
    return *known - 1;
}

struct delta_column {
    json_t *array;
    uint64_t last;
};

static void column_push(struct delta_column *column, uint64_t value)
{
    json_push(column->array, json_integer((json_int_t)(value - column->last)));
    column->last = value;
}

/* The field at `offset` in each sample; null if it is always zero. */
static json_t *samples_json(const struct timeline *timeline, size_t offset)
{
    struct delta_column column = {json_array(), 0};
    uint64_t any = 0;
    FOR_EACH (sample, &timeline->samples) {
        column_push(&column, *(const uint64_t *)((const char *)sample + offset));
        any |= column.last;
    }
    if (any)
        return column.array;
    json_decref(column.array);
    return json_null();
}

static json_t *timeline_json(struct timeline *timeline, size_t limit)
{
    timeline_thin(timeline, limit);
    json_t *object = json_object(), *parts = json_array();
    for (size_t i = 0; i < TIMELINE_PARTS; i++)
        json_push(parts,
                  samples_json(timeline, offsetof(struct sample, parts) + i * sizeof(uint64_t)));
    json_put_u64(object, "count", timeline->samples.count);
    json_put_u64(object, "stretch_ns", (uint64_t)timeline->thinned << timeline->shift);
    json_put(object, "t_ns", samples_json(timeline, offsetof(struct sample, t_ns)));
    json_put(object, "live", samples_json(timeline, offsetof(struct sample, totals[TOTAL_LIVE])));
    json_put(object, "held", samples_json(timeline, offsetof(struct sample, totals[TOTAL_HELD])));
    json_put(object, "driver", samples_json(timeline, offsetof(struct sample, driver_bytes)));
    json_put(object, "parts", parts);
    return object;
}

static int by_role_then_address(const void *a, const void *b)
{
    const struct placed_block *x = a, *y = b;
    if (x->role != y->role)
        return x->role - y->role;
    return x->addr != y->addr ? SMALLER_FIRST(x->addr, y->addr)
                              : SMALLER_FIRST(x->from_ns, y->from_ns);
}

static json_t *map_json(struct encoding *encoding, struct block_map *map)
{
    static const char *const keys[] = {"addr", "size", "from_ns", "length_ns", "role", "name"};
    block_map_thin(map, encoding->limit * (BLOCK_MAP_BLOCKS / TIMELINE_SAMPLES));
    ARRAY_SORT(&map->blocks, by_role_then_address);
    json_t *object = json_object();
    struct delta_column columns[COUNT_OF(keys)];
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        columns[i] = (struct delta_column){json_array(), 0};
        json_put(object, keys[i], columns[i].array);
    }
    FOR_EACH (block, &map->blocks) {
        uint64_t values[] = {block->addr,    block->size,
                             block->from_ns, minus_or_zero(block->to_ns, block->from_ns),
                             block->role,    name_id(encoding, block->line)};
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            column_push(&columns[i], values[i]);
    }
    json_put_u64(object, "instant_ns", map->shift ? UINT64_C(1) << map->shift : 0);
    json_put_u64(object, "left_out_bytes", map->left_out_bytes);
    return object;
}

/* As in the stats, hits that a trace doesn't mark are inferred from the level below. */
static json_t *classes_json(const struct class_tally *classes, const struct account_stats *account,
                            enum level level)
{
    bool inferred = !account->tallies[level].hits && account->tallies[level - 1].allocs;
    json_t *array = json_array();
    for (const struct class_tally *class = classes; class < classes + SIZE_CLASSES; class ++) {
        if (!class->allocs)
            continue;
        json_t *object = json_object();
        json_put_u64(object, "top_bytes", class->top_bytes);
        json_put_u64(object, "allocs", class->allocs);
        json_put_u64(object, "bytes", class->bytes);
        json_put_u64(object, "hits", inferred ? class->inferred_hits : class->flagged_hits);
        json_push(array, object);
    }
    return array;
}

static json_t *lines_json(struct encoding *encoding, const struct memory_detail *memory)
{
    json_t *array = json_array();
    for (size_t i = 0; i < min_u64(memory->lines.count, row_limit(encoding)); i++) {
        const struct line_detail *line = &memory->lines.items[i];
        json_t *object = json_object();
        json_put_u64(object, "name", name_id(encoding, line->line));
        json_put(object, "owner", json_text(owner_words[line->owner]));
        json_put_u64(object, "peak_bytes", line->at_peak.bytes);
        json_put_u64(object, "peak_count", line->at_peak.count);
        json_put_u64(object, "most_bytes", line->most_bytes);
        json_put_u64(object, "end_bytes", line->end_bytes);
        json_put_u64(object, "allocs", line->tally.allocs);
        json_put_u64(object, "sum_bytes", line->tally.sum_bytes);
        json_put_u64(object, "max_bytes", line->tally.max_bytes);
        json_push(array, object);
    }
    return array;
}

static json_t *stacks_json(struct encoding *encoding, const struct memory_detail *memory)
{
    json_t *array = json_array();
    size_t frames_left = row_limit(encoding) * MEAN_FRAMES;
    for (size_t i = 0; frames_left && i < min_u64(memory->stacks.count, row_limit(encoding)); i++) {
        const struct shown_stack *stack = &memory->stacks.items[i];
        frames_left = minus_or_zero(frames_left, stack->frames.count);
        json_t *object = json_object(), *frames = json_array();
        for (size_t depth = stack->frames.count; depth-- > 0;)
            json_push(frames, json_u64(name_id(encoding, stack->frames.items[depth])));
        json_put(object, "frames", frames);
        json_put_u64(object, "bytes", stack->amount.bytes);
        json_put_u64(object, "count", stack->amount.count);
        json_push(array, object);
    }
    return array;
}

static json_t *refusals_json(struct encoding *encoding, const struct memory_detail *memory)
{
    json_t *array = json_array();
    for (size_t i = 0; i < memory->refusals.count; i++) {
        const struct refusal *refusal = &memory->refusals.items[i];
        if (i >= row_limit(encoding) && i + 1 < memory->refusals.count)
            continue;
        json_t *object = json_object();
        json_put_u64(object, "t_ns", refusal->t_ns);
        json_put_u64(object, "bytes", refusal->bytes);
        json_put_u64(object, "name", name_id(encoding, refusal->line));
        json_put(object, "is_final", json_boolean(refusal->is_final));
        json_push(array, object);
    }
    return array;
}

enum { PROCESS_LINES = 8 }; /* more than a finding shows, since some have no line */

static void put_totals(json_t *object, const struct account_stats *account)
{
    json_put(object, "title", json_text(account->title.text));
    json_put(object, "gpu", json_text(account->gpu_name));
    json_put_u64(object, "capacity_bytes",
                 account->limit_bytes ? account->limit_bytes : account->capacity_bytes);
    json_put(object, "is_limited", json_boolean(account->limit_bytes));
    json_put_u64(object, "used_bytes", account->used_bytes);
    json_put(object, "has_held", json_boolean(has_held_level(account)));
    json_put_u64(object, "held_bytes", account->peak_bytes[LEVEL_HELD]);
    json_put_u64(object, "peak_ns", account->peak.t_ns);
    json_put_u64(object, "allocs", account->tallies[LEVEL_LIVE].allocs);
    json_put_u64(object, "hits", account->hits);
    json_put_u64(object, "tensors", account->tallies[LEVEL_TENSOR].allocs);
    json_put_u64(object, "driver_allocs", account->tallies[LEVEL_HELD].allocs);
    json_put_u64(object, "flushes", account->flushes);
    json_put_u64(object, "opaque_bytes", account->breakdown.opaque_bytes);
    json_put(object, "process_peak", process_peak_json(account, PROCESS_LINES));
    json_put(object, "modules", module_tree_json(&account->modules));
    json_put(object, "ledger", breakdown_json(&account->breakdown));
}

json_t *memory_json(struct encoding *encoding, struct memory_detail *memory,
                    const struct account_stats *account)
{
    json_t *object = account_json(account);
    put_totals(object, account);
    json_put_u64(object, "swap_out_bytes", memory->swaps.out_bytes);
    json_put_u64(object, "swap_in_bytes", memory->swaps.in_bytes);
    json_put_u64(object, "swap_demand_bytes", memory->swaps.demand_bytes);
    json_put_u64(object, "pauses", memory->pauses.count);
    json_put_u64(object, "pause_bytes", memory->pauses.most_bytes);
    json_put_u64(object, "paused_ns", memory->pauses.ended_ns);
    json_put(object, "ends_paused", json_boolean(memory->pauses.is_open));
    json_put(object, "by_owner", timeline_json(&memory->by_owner, encoding->limit));
    json_put(object, "by_line", timeline_json(&memory->by_line, encoding->limit));
    if (memory->by_category.samples.count)
        json_put(object, "by_category", timeline_json(&memory->by_category, encoding->limit));
    json_put(object, "map", map_json(encoding, &memory->map));
    json_put(object, "block_classes", classes_json(memory->block_classes, account, LEVEL_LIVE));
    json_put(object, "tensor_classes", classes_json(memory->tensor_classes, account, LEVEL_TENSOR));
    json_put(object, "lines", lines_json(encoding, memory));
    json_put_u64(object, "line_count", memory->lines.count);
    json_put(object, "stacks", stacks_json(encoding, memory));
    json_put(object, "refusals", refusals_json(encoding, memory));
    return object;
}
