#include "interpose/core/allocations.h"

#include "interpose/core/arena_backend.h"
#include "interpose/core/state/capture.h"
#include "interpose/core/state/pages.h"
#include "interpose/process/array_requests.h"
#include "interpose/process/process.h"
#include "interpose/process/sharing.h"
#include "pool/size_class.h"
#include "trace/record/fast_put.h"

/* Serials are unique in the process, so each table takes them in batches. The first of a batch is
 * passed over, so none is 0, however long the job. */
enum { SERIAL_BATCH = 1024 };

#define TABLE_EMPTY                               \
    {                                             \
        .entries = ADDR_MAP_OF(struct allocation) \
    }

struct allocation_table driver_allocations[KEY_SPACES] = {TABLE_EMPTY, TABLE_EMPTY};
struct allocation_table arena_allocations[MAX_DEVICES] = {[0 ... MAX_DEVICES - 1] = TABLE_EMPTY};
static _Atomic uint32_t serials_taken;

/* Imports and captured allocations are someone else's memory, or the graph's. */
static bool is_counted_elsewhere(const struct allocation *entry)
{
    return entry->via == VIA_IPC || entry->via == VIA_GRAPH;
}

static void describe(struct event *event, const struct allocation *entry, uint64_t addr,
                     uint64_t size)
{
    event->addr = addr;
    event->size = size;
    event->device = entry->device;
    event->memory = entry->memory;
    event->via = entry->via;
}

static void change_held(enum event_kind kind, const struct allocation *what, uint64_t addr,
                        uint64_t bytes, unsigned flags)
{
    if (bytes == 0)
        return;
    if (what->memory == MEMORY_DEVICE) {
        struct device *device = &devices[what->device];
        device->held_bytes += kind == EVENT_ACQUIRE ? bytes : -bytes;
        if (kind == EVENT_RELEASE) {
            device->doubted_bytes += bytes;
            device->settled_bytes += bytes;
        }
    }
    struct event event = {.kind = kind, .t_ns = clock_now_ns(), .flags = flags};
    describe(&event, what, addr, bytes);
    recorder_put(&event);
}

void held_change(enum event_kind kind, const struct allocation *what, uint64_t addr, uint64_t bytes)
{
    change_held(kind, what, addr, bytes, 0);
}

/* The driver gave the key out again, so what we have under it is gone: freed by another thread that
 * hasn't got back to us yet, or along with its context. */
static void retire_stale(struct addr_map *table, uint64_t key)
{
    struct allocation *stale = addr_map_get(table, key);
    if (stale && stale->context && stale->context->closing && stale->pooled) {
        context_teardown(stale->context);
    } else if (stale) {
        if (stale->pooled && stale->state != STATE_CACHED)
            allocation_leave_pool(stale);
        allocation_retire(stale, NULL);
    }
}

void allocation_retire_stale(uint64_t addr)
{
    retire_stale(&driver_allocations[BY_ADDRESS].entries, addr);
}

void allocations_retire_stale_in(struct range range)
{
    struct addr_map *entries = &driver_allocations[BY_ADDRESS].entries;
    size_t cursor = 0;
    for (const struct allocation *entry; (entry = addr_map_next(entries, &cursor));) {
        if (addr_map_key(entry) - range.addr < range.bytes) {
            retire_stale(entries, addr_map_key(entry));
            cursor = 0;
        }
    }
}

static inline uint32_t next_serial(struct allocation_table *table)
{
    if (UNLIKELY(table->next_serial % SERIAL_BATCH == 0))
        table->next_serial = atomic_fetch_add(&serials_taken, SERIAL_BATCH) + 1;
    return table->next_serial++;
}

static void join_page(struct allocation *entry, uint64_t addr)
{
    entry->page = page_join(&devices[entry->device], addr, entry->held_bytes);
    if (entry->page && entry->state != STATE_CACHED)
        page_note_live(entry->page, entry->held_bytes);
}

/* A block of between 1 and 2 MiB counts as a whole page until another block joins it. */
static bool leaves_room_in_page(const struct allocation *entry)
{
    return allocation_is_plain_device_block(entry) && !entry->pooled &&
           entry->held_bytes == DRIVER_PAGE_BYTES &&
           entry->size <= DRIVER_PAGE_BYTES - DRIVER_ALIGNMENT;
}

/* Once the driver puts a second block in a page, each counts as its own size. */
static void share_page(struct addr_map *entries, struct allocation *entry, uint64_t addr)
{
    uint64_t start = addr - addr % DRIVER_PAGE_BYTES;
    struct allocation *first = addr == start ? NULL : addr_map_get(entries, start);
    if (first && first->device == entry->device && leaves_room_in_page(first)) {
        change_held(EVENT_RELEASE, first, start, first->held_bytes, FLAG_HIT);
        first->held_bytes = round_up(first->size, DRIVER_ALIGNMENT);
        change_held(EVENT_ACQUIRE, first, start, first->held_bytes, FLAG_HIT);
        join_page(first, start);
    }
    if (leaves_room_in_page(entry) &&
        (addr != start || page_has_blocks(&devices[entry->device], addr)))
        entry->held_bytes = round_up(entry->size, DRIVER_ALIGNMENT);
    join_page(entry, addr);
}

struct allocation *allocation_add(uint64_t key, const struct allocation *given)
{
    struct allocation_table *table = allocation_table_of(given);
    retire_stale(&table->entries, key);
    struct allocation *entry = addr_map_put(&table->entries, key);
    if (!entry)
        return NULL;
    *entry = *given;
    entry->serial = next_serial(table);
    if (allocation_is_plain_device_block(entry))
        share_page(&table->entries, entry, key);
    held_change(EVENT_ACQUIRE, entry, key, entry->held_bytes);
    return entry;
}

/* By value, so that the caller's event can stay in registers. */
static NOINLINE void record_segment(struct event event)
{
    arrays_mark_segment(&event);
    recorder_put(&event);
}

void allocation_record_alloc(const struct allocation *entry, const struct call *call,
                             uint64_t end_ns)
{
    if (!call->traced)
        return;
    struct event event =
        call_event(call, is_counted_elsewhere(entry) ? EVENT_MAP : EVENT_ALLOC, end_ns);
    describe(&event, entry, addr_map_key(entry), entry->size);
    event.block = entry->pooled ? entry->block->bytes : max_u64(entry->held_bytes, entry->size);
    event.flags |= entry->pooled && entry->block->hit ? FLAG_HIT : 0;
    event.flags |= captures_are_open() ? FLAG_CAPTURE : 0;
    if (UNLIKELY(event.flags & FLAG_FRAMEWORK))
        record_segment(event);
    else
        recorder_put_inline(&event);
}

void allocation_record_free(const struct allocation *entry, const struct call *call,
                            uint64_t end_ns)
{
    const struct call nobody = {.start_ns = end_ns};
    if (call && !call->traced)
        return;
    struct event event = call_event(call ? call : &nobody,
                                    is_counted_elsewhere(entry) ? EVENT_UNMAP : EVENT_FREE, end_ns);
    describe(&event, entry, addr_map_key(entry), entry->size);
    recorder_put_inline(&event);
}

void allocation_retire(struct allocation *entry, const struct call *call)
{
    if (entry->state != STATE_CACHED)
        allocation_record_free(entry, call, clock_now_ns());
    if (entry->page && entry->state != STATE_CACHED)
        page_note_cached(entry->page, entry->held_bytes);
    if (entry->page)
        page_leave(entry->page, addr_map_key(entry), entry->held_bytes);
    held_change(EVENT_RELEASE, entry, addr_map_key(entry), entry->held_bytes);
    addr_map_remove(&allocation_table_of(entry)->entries, entry);
}

void allocation_unreference(struct allocation *entry, const struct call *call)
{
    if (--entry->references > 0)
        return;
    if (entry->stack && entry->context)
        router_note_free(&entry->context->router, entry->stack);
    allocation_retire(entry, call);
}

ALWAYS_INLINE struct allocation *add_arena_entry(struct context *context, struct block *block)
{
    struct allocation_table *table = &arena_allocations[context->device];
    struct allocation *entry = addr_map_put(&table->entries, block->addr);
    if (UNLIKELY(!entry))
        return NULL;
    *entry = (struct allocation){.size = block->size,
                                 .context = context,
                                 .block = block,
                                 .serial = next_serial(table),
                                 .device = context->device,
                                 .pooled = true,
                                 .source = DEVICE_SOURCE};
    bitset_add(&context->arena->starts, (block->addr - context->arena->addr) / DRIVER_ALIGNMENT);
    return entry;
}

ALWAYS_INLINE struct allocation *reuse_entry(struct block *block)
{
    struct allocation *entry = addr_map_get(&driver_allocations[BY_ADDRESS].entries, block->addr);
    if (UNLIKELY(!entry))
        return NULL;
    entry->size = block->size;
    entry->block = block;
    entry->state = STATE_LIVE;
    if (entry->page)
        page_note_live(entry->page, entry->held_bytes);
    return entry;
}

struct allocation *allocation_take_from_pool(struct source *source, struct block *block,
                                             uint64_t now_ns)
{
    struct allocation *entry = source->index == DEVICE_SOURCE && source->context->arena
                                   ? add_arena_entry(source->context, block)
                                   : reuse_entry(block);
    if (UNLIKELY(!entry))
        pool_free(source->pool, block, false, now_ns);
    return entry;
}

/* For speed, a free leaves its bit in the arena's `starts` set. Stale bits are cleared here. */
struct allocation *allocation_in_arena_around(uint64_t addr)
{
    const struct context *context = contexts;
    while (context && !(context->arena && addr - context->arena->addr < context->arena->bytes))
        context = context->next;
    if (!context)
        return NULL;
    struct arena_memory *arena = context->arena;
    uint64_t start = (addr - arena->addr) / DRIVER_ALIGNMENT;
    while ((start = bitset_floor(&arena->starts, start)) != BITSET_NONE) {
        struct allocation *entry =
            allocation_at(BY_ADDRESS, arena->addr + start * DRIVER_ALIGNMENT);
        if (entry)
            return addr - addr_map_key(entry) < entry->size ? entry : NULL;
        bitset_remove(&arena->starts, start);
    }
    return NULL;
}

void allocation_return_to_pool(struct allocation *entry, bool idle, uint64_t now_ns)
{
    struct pool *pool = entry->context->sources[entry->source].pool;
    struct block *block = entry->block;
    if (UNLIKELY(block->stack))
        router_note_free(&entry->context->router, block->stack);
    bool in_arena = allocation_is_in_arena(entry);
    if (in_arena) {
        addr_map_remove(&arena_allocations[entry->device].entries, entry);
    } else {
        entry->state = STATE_CACHED;
        if (entry->page)
            page_note_cached(entry->page, entry->held_bytes);
    }
    pool_free(pool, block, idle, now_ns);
    if (UNLIKELY(sharing_is_possible()) && in_arena && settings.pool == POOL_AUTO)
        pool_shrink(pool, UINT64_MAX); /* no new block will come here */
}

void allocation_leave_pool(struct allocation *entry)
{
    uint32_t stack = entry->block->stack;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a pooled entry has a context */
    pool_detach(entry->context->sources[entry->source].pool, entry->block);
    entry->pooled = false;
    entry->state = STATE_LIVE;
    entry->references = 1;
    entry->stack = stack;
}

static void retire_all_of(const struct context *context, struct allocation_table *table)
{
    size_t cursor = 0;
    for (struct allocation *entry; (entry = addr_map_next(&table->entries, &cursor));) {
        if (entry->context == context) {
            allocation_retire(entry, NULL);
            cursor--;
        }
    }
}

void allocations_teardown(const struct context *context)
{
    retire_all_of(context, &arena_allocations[context->device]);
    for (int space = 0; space < KEY_SPACES; space++)
        retire_all_of(context, &driver_allocations[space]);
}

void allocations_atfork_child(void)
{
    for (int space = 0; space < KEY_SPACES; space++)
        driver_allocations[space].entries = ADDR_MAP_OF(struct allocation);
    for (int device = 0; device < MAX_DEVICES; device++)
        arena_allocations[device].entries = ADDR_MAP_OF(struct allocation);
    pages_atfork_child();
}
