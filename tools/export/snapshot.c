/* The pickle that torch.cuda.memory._dump_snapshot writes, for PyTorch's memory_viz. Its blocks are
 * what is in use, tensors or not, and its segments what the driver gave. The format lists one
 * device after another, so the trace is read once for each. */
#include <stdlib.h>

#include "base/log.h"
#include "tools/analysis/lives.h"
#include "tools/analysis/ranks.h"
#include "tools/analysis/stack_amounts.h"
#include "tools/export/export.h"
#include "tools/export/pickle.h"

#define STACK_KEY(stack) (UINT64_C(1) << 63 | (stack)) /* in the pickle's memo; no pointer's */
#define SMALL_SEGMENT_BYTES (2 * MIB)                  /* of PyTorch's pool for small tensors */

/* What is there at the end of the window. */
struct piece {
    uint64_t device, addr, size;
    uint32_t stack;
    bool in_use;
};

struct snapshot {
    const struct export *export;
    const struct process_stats *process;
    struct pickle pickle;
    struct reading *reading;
    const struct account_stats *account; /* being read */
    ARRAY_OF(struct piece) pieces;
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
        stack ? frames_to_show(snapshot->reading, stack, snapshot->export->native) : (line_list){0};
    FOR_EACH (frame, &frames) {
        put_frame(pickle, *frame);
        pickle_append(pickle);
    }
    free(frames.items);
    pickle_remember(pickle, STACK_KEY(stack));
}

static void put_entry(struct snapshot *snapshot, const char *action, const char *addr_key,
                      const struct life *life, uint64_t t_ns)
{
    struct pickle *pickle = &snapshot->pickle;
    if (export_now(snapshot->reading) < snapshot->export->from_ns)
        return;
    pickle_begin_dict(pickle);
    pickle_word(pickle, "action");
    pickle_word(pickle, action);
    pickle_field(pickle, addr_key, life->addr);
    pickle_field(pickle, "size", life->size);
    pickle_field(pickle, "stream", life->stream);
    pickle_field(pickle, "time_us", (snapshot->process->process->info->unix_ns + t_ns) / NS_PER_US);
    put_frames(snapshot, life->stack);
    pickle_end_dict(pickle);
    pickle_append(pickle);
}

static bool is_being_read(const struct snapshot *snapshot, const struct account *account)
{
    return account && account->device == snapshot->account->device &&
           account->memory == snapshot->account->memory;
}

enum part { PART_NONE, PART_BLOCK, PART_SEGMENT };

static enum part part_of(const struct snapshot *snapshot, const struct account *account,
                         const struct life *life)
{
    if (!is_being_read(snapshot, account))
        return PART_NONE;
    if (life_in_use(life,
                    snapshot->account->tallies[LEVEL_TENSOR].allocs ? LEVEL_USED : LEVEL_LIVE))
        return PART_BLOCK;
    return life->level == LEVEL_HELD && life->has_address ? PART_SEGMENT : PART_NONE;
}

static void put_beginning(void *snapshot, const struct account *account, const struct life *life,
                          uint64_t t_ns)
{
    enum part part = part_of(snapshot, account, life);
    if (part != PART_NONE)
        put_entry(snapshot, part == PART_BLOCK ? "alloc" : "segment_alloc", "addr", life, t_ns);
}

static void put_ending(void *snapshot, const struct account *account, const struct life *life,
                       uint64_t t_ns)
{
    enum part part = part_of(snapshot, account, life);
    if (part == PART_BLOCK)
        put_entry(snapshot, "free_requested", "addr", life, t_ns);
    if (part != PART_NONE)
        put_entry(snapshot, part == PART_BLOCK ? "free_completed" : "segment_free", "addr", life,
                  t_ns);
}

/* Host memory stands in as device 0. */
static uint64_t device_of(const struct account_stats *account)
{
    return account->device == NO_DEVICE ? 0 : (uint64_t)account->device;
}

static void keep_piece(void *context, const struct account *account, const struct life *life,
                       uint64_t t_ns)
{
    (void)t_ns;
    struct snapshot *snapshot = context;
    enum part part = part_of(snapshot, account, life);
    if (part != PART_NONE && life->size)
        *ARRAY_PUSH(&snapshot->pieces) = (struct piece){
            device_of(snapshot->account), life->addr, life->size, life->stack, part == PART_BLOCK};
}

static void put_device_trace(struct snapshot *snapshot)
{
    struct reading *reading = snapshot->reading;
    struct lives lives = {.began = put_beginning, .ended = put_ending, .context = snapshot};
    struct item item;
    for (enum item_kind kind; (kind = export_next(snapshot->export, reading, &item)) > ITEM_END;) {
        lives_observe(&lives, &reading->trace, kind, &item);
        const struct event *event = &item.event;
        if (kind == ITEM_EVENT && event->kind == EVENT_OOM &&
            is_being_read(snapshot, item.change.account))
            put_entry(snapshot, "oom", "device_free",
                      &(struct life){event->block, event->size, .stack = event->stack},
                      event->t_ns);
    }
    lives_visit(&lives, &reading->trace, keep_piece);
    lives_clear(&lives);
}

static void put_block(struct snapshot *snapshot, const struct piece *block)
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

/* A segment is a run of pieces that overlap, with no room between its blocks left out. Returns the
 * piece after it. */
static const struct piece *put_segment(struct snapshot *snapshot, const struct piece *first)
{
    struct pickle *pickle = &snapshot->pickle;
    const struct piece *piece = first, *last = snapshot->pieces.items + snapshot->pieces.count;
    uint64_t end = first->addr + first->size, filled_to = first->addr, used_bytes = 0;
    pickle_begin_dict(pickle);
    pickle_word(pickle, "blocks");
    pickle_list(pickle);
    for (; piece == first || (piece < last && piece->device == first->device && piece->addr < end);
         piece++) {
        end = max_u64(end, piece->addr + piece->size);
        if (!piece->in_use || piece->addr < filled_to)
            continue;
        put_block(snapshot, &(struct piece){.addr = filled_to, .size = piece->addr - filled_to});
        put_block(snapshot, piece);
        filled_to = piece->addr + piece->size;
        used_bytes += piece->size;
    }
    put_block(snapshot, &(struct piece){.addr = filled_to, .size = end - filled_to});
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
    return piece;
}

static int by_device_then_address(const void *a, const void *b)
{
    const struct piece *x = a, *y = b;
    return x->device != y->device ? LARGER_FIRST(y->device, x->device)
                                  : LARGER_FIRST(y->addr, x->addr);
}

static void put_device_traces(struct snapshot *snapshot)
{
    struct pickle *pickle = &snapshot->pickle;
    const struct account_stats *main = main_account(snapshot->process);
    uint64_t devices = 0;
    FOR_EACH (account, &snapshot->process->accounts) {
        if (account->memory != main->memory || !account->used_bytes)
            continue;
        if (devices > 0)
            reading_restart(snapshot->reading);
        for (; devices <= device_of(account); devices++) {
            pickle_list(pickle);
            snapshot->account = account;
            if (devices == device_of(account))
                put_device_trace(snapshot);
            pickle_append(pickle);
        }
    }
}

static void put_snapshot(struct reading *reading, void *context)
{
    struct snapshot *snapshot = context;
    struct pickle *pickle = &snapshot->pickle;
    snapshot->reading = reading;
    pickle_begin_dict(pickle);
    pickle_word(pickle, "device_traces");
    pickle_list(pickle);
    put_device_traces(snapshot);

    pickle_word(pickle, "segments");
    pickle_list(pickle);
    ARRAY_SORT(&snapshot->pieces, by_device_then_address);
    for (size_t i = 0; i < snapshot->pieces.count;)
        i = put_segment(snapshot, &snapshot->pieces.items[i]) - snapshot->pieces.items;
    pickle_end_dict(pickle);
    free(snapshot->pieces.items);
    export_note_gaps(reading);
}

static bool export_focus(FILE *file, const struct export *export, const struct run_stats *stats)
{
    struct ranks ranks = ranks_compare(stats);
    const struct process_stats *focus = ranks_focus(&ranks, stats);
    ranks_clear(&ranks);
    if (!main_account(focus)) {
        log_error("the run allocated nothing, so there is no snapshot to write");
        return false;
    }
    if (stats->processes.count > 1)
        log_info("a snapshot has one process: this is %s; --rank or --pid picks another",
                 focus->process->label);
    struct snapshot snapshot = {export, focus, .pickle = pickle_begin(file)};
    bool read =
        run_analyse_one(export->run, focus - stats->processes.items, put_snapshot, &snapshot);
    pickle_end(&snapshot.pickle);
    return read;
}

bool export_snapshot(FILE *file, void *context)
{
    const struct export *export = context;
    struct run_stats stats;
    bool written = stats_compute(&stats, export->run, 0) && export_focus(file, export, &stats);
    stats_clear(&stats);
    return written;
}
