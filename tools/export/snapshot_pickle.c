#include "tools/export/snapshot_pickle.h"

#include <stdlib.h>

#include "base/units.h"
#include "tools/analysis/stack_amounts.h"
#include "tools/export/pickle.h"

#define STACK_KEY(stack) (UINT64_C(1) << 63 | (stack)) /* a memo key that no pointer can equal */
#define SMALL_SEGMENT_BYTES (2 * MIB)                  /* of PyTorch's pool for small tensors */

/* A block or segment that is live at the end of the window. */
struct live_range {
    uint64_t device, addr, size;
    uint32_t stack;
    bool in_use;
};

struct snapshot {
    struct pickle pickle;
    struct reading *reading;
    bool native;
    struct tape *entries;
    const struct account *account; /* being written */
    ARRAY_OF(struct live_range) ranges;
};

static void put_frame(struct pickle *pickle, const struct line *frame)
{
    if (pickle_recall(pickle, (uintptr_t)frame))
        return;
    pickle_begin_dict(pickle);
    pickle_word(pickle, "filename");
    pickle_text(pickle, *frame->file ? frame->file : "??");
    pickle_field(pickle, "line", frame->number);
    pickle_word(pickle, "name");
    pickle_text(pickle, *frame->file ? frame->function : frame->name);
    pickle_end_dict(pickle);
    pickle_remember(pickle, (uintptr_t)frame);
}

static void put_frames(struct snapshot *snapshot, uint32_t stack)
{
    struct pickle *pickle = &snapshot->pickle;
    pickle_word(pickle, "frames");
    if (pickle_recall(pickle, STACK_KEY(stack)))
        return;
    pickle_list(pickle);
    line_list frames =
        stack ? frames_to_show(snapshot->reading, stack, snapshot->native) : (line_list){0};
    FOR_EACH (frame, &frames) {
        put_frame(pickle, *frame);
        pickle_append(pickle);
    }
    free(frames.items);
    pickle_remember(pickle, STACK_KEY(stack));
}

static void put_entry(struct snapshot *snapshot, const char *action,
                      const struct snapshot_entry *entry)
{
    struct pickle *pickle = &snapshot->pickle;
    const struct lifetime *lifetime = &entry->lifetime;
    pickle_begin_dict(pickle);
    pickle_word(pickle, "action");
    pickle_word(pickle, action);
    pickle_field(pickle, entry->action == OUT_OF_MEMORY ? "device_free" : "addr", lifetime->addr);
    pickle_field(pickle, "size", lifetime->size);
    pickle_field(pickle, "stream", lifetime->stream);
    pickle_field(pickle, "time_us",
                 (snapshot->reading->process->info->unix_ns + entry->t_ns) / NS_PER_US);
    put_frames(snapshot, lifetime->stack);
    pickle_end_dict(pickle);
    pickle_append(pickle);
}

enum snapshot_part { PART_NONE, PART_BLOCK, PART_SEGMENT };

static enum snapshot_part part_of(const struct account *account, const struct lifetime *lifetime)
{
    if (lifetime_in_use(lifetime, account_main_level(account)))
        return PART_BLOCK;
    return lifetime->level == LEVEL_HELD && lifetime->has_address ? PART_SEGMENT : PART_NONE;
}

static void put_history(struct snapshot *snapshot)
{
    tape_rewind(snapshot->entries);
    for (const struct snapshot_entry *entry; (entry = tape_next(snapshot->entries));) {
        if (entry->account != snapshot->account->index)
            continue;
        enum snapshot_part part = part_of(snapshot->account, &entry->lifetime);
        if (entry->action == OUT_OF_MEMORY) {
            put_entry(snapshot, "oom", entry);
        } else if (part == PART_SEGMENT) {
            put_entry(snapshot, entry->action == ALLOCATED ? "segment_alloc" : "segment_free",
                      entry);
        } else if (part == PART_BLOCK) {
            put_entry(snapshot, entry->action == ALLOCATED ? "alloc" : "free_requested", entry);
            if (entry->action == FREED)
                put_entry(snapshot, "free_completed", entry);
        }
    }
}

/* Host memory stands in as device 0. */
static uint64_t device_of(const struct account *account)
{
    return account->device == NO_DEVICE ? 0 : (uint64_t)account->device;
}

static void collect_range(void *context, const struct account *account,
                          const struct lifetime *lifetime, uint64_t t_ns)
{
    (void)t_ns;
    struct snapshot *snapshot = context;
    enum snapshot_part part = part_of(account, lifetime);
    if (account->memory == snapshot->account->memory && part != PART_NONE && lifetime->size)
        *ARRAY_PUSH(&snapshot->ranges) =
            (struct live_range){device_of(account), lifetime->addr, lifetime->size, lifetime->stack,
                                part == PART_BLOCK};
}

static void put_block(struct snapshot *snapshot, const struct live_range *block)
{
    struct pickle *pickle = &snapshot->pickle;
    if (block->size == 0)
        return;
    pickle_begin_dict(pickle);
    pickle_field(pickle, "address", block->addr);
    pickle_field(pickle, "size", block->size);
    pickle_field(pickle, "requested_size", block->in_use ? block->size : 0);
    pickle_word(pickle, "state");
    pickle_word(pickle, block->in_use ? "active_allocated" : "inactive");
    put_frames(snapshot, block->stack);
    pickle_end_dict(pickle);
    pickle_append(pickle);
}

/* Merges overlapping ranges into one segment, and fills the holes between its blocks with inactive
 * ones. Returns the range after it. */
static const struct live_range *put_segment(struct snapshot *snapshot,
                                            const struct live_range *first)
{
    struct pickle *pickle = &snapshot->pickle;
    const struct live_range *range = first, *last = snapshot->ranges.items + snapshot->ranges.count;
    uint64_t end = first->addr + first->size, filled_to = first->addr, used_bytes = 0;
    pickle_begin_dict(pickle);
    pickle_word(pickle, "blocks");
    pickle_list(pickle);
    for (; range == first || (range < last && range->device == first->device && range->addr < end);
         range++) {
        end = max_u64(end, range->addr + range->size);
        if (!range->in_use || range->addr < filled_to)
            continue;
        put_block(snapshot,
                  &(struct live_range){.addr = filled_to, .size = range->addr - filled_to});
        put_block(snapshot, range);
        filled_to = range->addr + range->size;
        used_bytes += range->size;
    }
    put_block(snapshot, &(struct live_range){.addr = filled_to, .size = end - filled_to});
    pickle_field(pickle, "device", first->device);
    pickle_field(pickle, "address", first->addr);
    pickle_field(pickle, "total_size", end - first->addr);
    pickle_field(pickle, "allocated_size", used_bytes);
    pickle_field(pickle, "active_size", used_bytes);
    pickle_field(pickle, "requested_size", used_bytes);
    pickle_field(pickle, "stream", 0);
    pickle_word(pickle, "segment_type");
    pickle_word(pickle, end - first->addr <= SMALL_SEGMENT_BYTES ? "small" : "large");
    put_frames(snapshot, 0);
    pickle_end_dict(pickle);
    pickle_append(pickle);
    return range;
}

static int by_device_then_address(const void *a, const void *b)
{
    const struct live_range *x = a, *y = b;
    return x->device != y->device ? SMALLER_FIRST(x->device, y->device)
                                  : SMALLER_FIRST(x->addr, y->addr);
}

static void put_device_traces(struct snapshot *snapshot, enum memory_kind memory)
{
    uint64_t devices = 0;
    for (int device = 0; device < MAX_DEVICES; device++) {
        const struct account *account =
            ledger_account(snapshot->reading->trace.ledger, device, memory);
        for (; account && account_main_peak(account) && devices <= device_of(account); devices++) {
            pickle_list(&snapshot->pickle);
            snapshot->account = account;
            if (devices == device_of(account))
                put_history(snapshot);
            pickle_append(&snapshot->pickle);
        }
    }
}

void snapshot_write(FILE *file, struct reading *reading, struct snapshot_recording *recording,
                    const struct account *main, bool native)
{
    struct snapshot *snapshot =
        &(struct snapshot){pickle_begin(file), reading, native, .entries = &recording->entries};
    struct pickle *pickle = &snapshot->pickle;
    pickle_begin_dict(pickle);
    pickle_word(pickle, "device_traces");
    pickle_list(pickle);
    put_device_traces(snapshot, main->memory);

    pickle_word(pickle, "segments");
    pickle_list(pickle);
    snapshot->account = main;
    recording->lifetimes.context = snapshot;
    lifetimes_visit(&recording->lifetimes, &reading->trace, collect_range);
    ARRAY_SORT(&snapshot->ranges, by_device_then_address);
    for (size_t i = 0; i < snapshot->ranges.count;)
        i = put_segment(snapshot, &snapshot->ranges.items[i]) - snapshot->ranges.items;
    pickle_end_dict(pickle);
    pickle_end(pickle);
    free(snapshot->ranges.items);
}
