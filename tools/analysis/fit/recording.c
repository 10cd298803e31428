#include "tools/analysis/fit/recording.h"

#include <stdlib.h>
#include <string.h>

#include "tools/analysis/stats.h"
#include "trace/categories/passes.h"
#include "trace/frame_paths.h"

struct recording_source {
    struct recording *recording;
    int device;
    uint64_t peak_bytes; /* of the tensors that were taken */
};

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * HASH_FACTOR;
    return hash ^ hash >> 29;
}

static uint64_t slot_key(const struct recorded_slot *slot)
{
    return mix(slot->call, (uint64_t)slot->visit << 32 | slot->place) >> 1;
}

/* Leaves out what may differ between two runs: native frames, which a small tensor lacks; the
 * frames of Module.__call__, which change with hooks; and the user's outer frames. */
static uint64_t call_of(const struct catalog *catalog, const struct site *site)
{
    const struct python_part *part =
        catalog_python(catalog, catalog_stack(catalog, site->stack)->python);
    uint64_t hash = mix(1, site->owner);
    bool is_named = false; /* by more than a layer of torch.nn */
    for (uint32_t depth = 0; depth < part->depth; depth++) {
        const struct function_info *function =
            catalog_function(catalog, part->frames[depth].function);
        bool is_users = short_path(function->file) == function->file;
        if (strstr(function->file, "/torch/nn/modules/module.py") || (is_users && is_named))
            continue;
        is_named |= !strstr(function->file, "/torch/nn/");
        for (const char *at = function->name; *at; at++)
            hash = mix(hash, (unsigned char)*at);
        hash = mix(hash, part->frames[depth].line);
    }
    return hash >> 1;
}

static struct recorded_extent extent_of(const struct catalog *catalog, const struct tensor *tensor)
{
    struct recorded_extent extent = {.bytes = tensor->bytes};
    const struct label_info *label = catalog_label(catalog, tensor->label);
    if (label->dimensions > MOST_DIMENSIONS)
        return extent;
    for (uint32_t i = 0; i < label->dimensions; i++)
        if ((extent.sizes[i] = label->sizes[i]) <= 0)
            return extent;
    extent.dimensions = label->dimensions;
    return extent;
}

static void put_in_slot(struct recording *recording, struct tensor *tensor,
                        struct recorded_slot like)
{
    uint32_t *id = must(addr_map_put(&recording->slot_ids, slot_key(&like)));
    if (!*id) {
        *ARRAY_PUSH(&recording->slots) = like;
        *id = recording->slots.count;
    }
    tensor->slot = *id - 1;
    struct recorded_slot *slot = &recording->slots.items[tensor->slot];
    if (tensor->bytes < slot->least.bytes)
        slot->least = like.least;
    if (tensor->bytes > slot->most.bytes)
        slot->most = like.most;
}

struct call_count {
    uint64_t round;
    uint32_t visits; /* in that round */
};

static void assign_slots(struct recording *recording, const struct trace *trace)
{
    struct addr_map functions = ADDR_MAP_OF(enum maker);
    uint8_t *makers = must_calloc(trace->ledger->site_count, sizeof *makers);
    for (uint32_t i = 0; i < trace->ledger->site_count; i++)
        makers[i] = maker_of_site(&trace->catalog, &trace->ledger->sites[i], &functions);
    addr_map_clear(&functions);
    uint64_t *calls = must_calloc(trace->ledger->site_count, sizeof *calls);
    struct addr_map counts = ADDR_MAP_OF(struct call_count);
    struct passes passes = {0};
    struct recorded_slot last_slots[2] = {0};
    uint64_t first_update_round = UINT64_MAX, first_backward_round = 0;
    FOR_EACH (tensor, &recording->tensors) {
        const struct site *site = &trace->ledger->sites[tensor->site];
        enum maker maker = makers[tensor->site];
        passes_note_alloc(&passes, maker, tensor->tid);
        if (!first_backward_round)
            first_backward_round = passes.backward_round;
        if (first_backward_round && (maker == MAKER_STATE || maker == MAKER_OPTIMIZER))
            first_update_round = min_u64(first_update_round, passes.backward_round);

        if (!calls[tensor->site])
            calls[tensor->site] = call_of(&trace->catalog, site);
        /* Scratch space comes in the middle of a visit at some sizes only, so it is kept apart. */
        maker = tensor->is_staging ? MAKER_LIBRARY : maker;
        uint64_t call = mix(calls[tensor->site], tensor->is_staging) >> 1;
        struct call_count *count = must(addr_map_put(&counts, call));
        if (count->round != passes.round)
            *count = (struct call_count){.round = passes.round};
        struct recorded_slot *last = &last_slots[maker == MAKER_LIBRARY];
        bool goes_on = last->call == call && count->visits;
        count->visits += !goes_on;
        struct recorded_extent extent = extent_of(&trace->catalog, tensor);
        *last = (struct recorded_slot){call,
                                       count->visits - 1,
                                       goes_on ? last->place + 1 : 0,
                                       maker,
                                       0,
                                       site->owner == OWNER_DNN,
                                       tensor->is_staging,
                                       0,
                                       extent,
                                       extent};
        put_in_slot(recording, tensor, *last);
    }
    if (passes.backward_round && (passes.backward_round == first_backward_round ||
                                  passes.backward_round == first_update_round))
        recording->flaw = "ends with its first step, which doesn't yet have the optimizer's state; "
                          "record at least two steps of the optimizer";
    /* Plain SGD allocates nothing either, so only a run that was stopped is in doubt. */
    else if (passes.backward_round && first_update_round == UINT64_MAX &&
             (!trace->ended || trace->end.status))
        recording->flaw = "has no step of an optimizer that keeps state, and didn't finish, so it "
                          "may still have been accumulating gradients; record at least two steps "
                          "of the optimizer, and let the program end";
    addr_map_clear(&counts);
    free(calls);
    free(makers);
}

static bool have_one_call(const struct trace *trace, const struct tensor *a, const struct tensor *b)
{
    const struct site *sites = trace->ledger->sites;
    return sites[a->site].owner == sites[b->site].owner &&
           catalog_is_same_call(&trace->catalog, sites[a->site].stack, sites[b->site].stack);
}

/* PyTorch allocates the staging buffer and then a few semaphores, after the result; and frees the
 * two in reverse as soon as the kernel is launched. */
static void mark_staging(struct recording *recording, const struct trace *trace)
{
    const struct operation *at = recording->operations.items;
    for (size_t i = 1; i + 3 < recording->operations.count; i++) {
        if (at[i].is_free || at[i + 1].is_free || at[i + 2].tensor != at[i + 1].tensor ||
            at[i + 3].tensor != at[i].tensor || at[i].tensor == 0)
            continue;
        struct tensor *buffer = &recording->tensors.items[at[i].tensor], *semaphores = buffer + 1;
        buffer->is_staging = semaphores->is_staging = semaphores->bytes <= MOST_SEMAPHORE_BYTES &&
                                                      have_one_call(trace, buffer, semaphores) &&
                                                      have_one_call(trace, buffer, buffer - 1);
    }
}

static void take_tensor(struct recording *recording, struct addr_map *live, const struct item *item)
{
    const struct event *event = &item->event;
    uint32_t *index = item->change.sign > 0 ? must(addr_map_put(live, event->addr))
                                            : addr_map_get(live, event->addr);
    if (!index)
        return;
    if (item->change.sign < 0) {
        *ARRAY_PUSH(&recording->operations) = (struct operation){*index, true};
        addr_map_remove(live, index);
    } else {
        recording->has_exact_sizes |= event->rounding > 0;
        *index = recording->tensors.count;
        *ARRAY_PUSH(&recording->operations) = (struct operation){*index, false};
        *ARRAY_PUSH(&recording->tensors) =
            (struct tensor){minus_or_zero(event->size, event->rounding),
                            0,
                            false,
                            item->change.block.site,
                            event->tid,
                            event->shape ? event->shape : event->label};
    }
}

static void take_events(struct reading *reading, void *context)
{
    struct recording_source *source = context;
    struct recording *recording = source->recording;
    struct addr_map live = ADDR_MAP_OF(uint32_t);
    for (struct item item;
         recording->tensors.count < MOST_TENSORS && reading_next(reading, &item) == ITEM_EVENT;) {
        const struct account *account = item.change.account;
        const struct event *event = &item.event;
        if (!account || account->device != source->device || account->memory != MEMORY_DEVICE)
            continue;
        if (event->kind == EVENT_TENSOR_ALLOC && owner_has_arrays(event->owner))
            recording->flaw = "has arrays of CuPy, JAX or TensorFlow, and `fit` models only "
                              "PyTorch's allocator";
        if (event->kind == EVENT_ALLOC && event->flags & FLAG_FRAMEWORK)
            recording->has_segments |= event->owner == OWNER_TORCH && event->via == VIA_MALLOC;
        if (item.change.sign && item.change.level == LEVEL_TENSOR)
            take_tensor(recording, &live, &item);
        if (event->kind != EVENT_TENSOR_ALLOC)
            continue;
        source->peak_bytes = max_u64(source->peak_bytes, account->bytes[LEVEL_TENSOR]);
        recording->reserved_bytes = max_u64(recording->reserved_bytes, account->reserved_bytes);
        recording->outside_bytes =
            max_u64(recording->outside_bytes,
                    minus_or_zero(account->bytes[LEVEL_PROCESS], account->reserved_bytes));
    }
    addr_map_clear(&live);
    mark_staging(recording, &reading->trace);
    assign_slots(recording, &reading->trace);
}

static bool take_highest(struct recording *recording, const struct run_stats *stats)
{
    const struct account_stats *highest = NULL;
    size_t index = 0;
    FOR_EACH (process, &stats->processes) {
        if (ran_out_of_memory(process))
            recording->flaw = "ran out of memory, so it doesn't show a whole step; record a batch "
                              "that fits";
        else if (process->process->is_snapshot)
            recording->flaw = "is a snapshot, which lacks the CUDA context and the libraries that "
                              "must fit too; record with `mempool run`";
        FOR_EACH (account, &process->accounts) {
            if (account->memory != MEMORY_DEVICE || !account->peak_bytes[LEVEL_TENSOR] ||
                (highest && account->used_bytes <= highest->used_bytes))
                continue;
            highest = account;
            index = process - stats->processes.items;
        }
    }
    if (!highest && !recording->flaw)
        recording->flaw = "has none of PyTorch's GPU tensors, which are what `fit` goes by";
    if (!highest || recording->flaw)
        return true;
    struct recording_source source = {recording, .device = highest->device};
    if (!run_analyse_one(stats->run, index, take_events, &source))
        return false;
    if (source.peak_bytes < highest->peak_bytes[LEVEL_TENSOR])
        recording->flaw = "has its peak after the trace turned to summaries, or after four million "
                          "tensors; record a shorter run that includes the largest step";
    return true;
}

bool recording_read(struct recording *recording, const struct run *run)
{
    *recording = (struct recording){.slot_ids = ADDR_MAP_OF(uint32_t)};
    struct run_stats stats;
    bool is_read = stats_compute(&stats, run, 0) && take_highest(recording, &stats);
    stats_clear(&stats);
    return is_read;
}

void recording_clear(struct recording *recording)
{
    free(recording->tensors.items);
    free(recording->operations.items);
    free(recording->slots.items);
    addr_map_clear(&recording->slot_ids);
}

const struct recorded_slot *recording_slot(const struct recording *recording,
                                           const struct recorded_slot *like)
{
    const uint32_t *id = addr_map_get(&recording->slot_ids, slot_key(like));
    return id ? &recording->slots.items[*id - 1] : NULL;
}
