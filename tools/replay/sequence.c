#include "tools/replay/sequence.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <strings.h>

#include "pool/size_class.h"
#include "tools/analysis/history/lifetimes.h"
#include "tools/csv.h"

static void add_sequence(sequence_list *sequences)
{
    *ARRAY_PUSH(sequences) =
        (struct sequence){.capacity_bytes = DEFAULT_DEVICE_BYTES, .live = ADDR_MAP_OF(size_t)};
}

static struct replay_op request_at(const struct sequence *sequence, size_t index)
{
    return ((const struct replay_op *)must(sequence->requests.items))[index];
}

/* `request` is the block's allocation. */
static void add_free(struct sequence *sequence, struct replay_op request, uint64_t t_ns)
{
    request.is_free = true;
    request.t_ns = t_ns;
    *ARRAY_PUSH(&sequence->requests) = request;
    *ARRAY_PUSH(&sequence->free_slots) = request.slot;
}

/* Returns the request's index. */
static size_t add_alloc(struct sequence *sequence, struct replay_op request)
{
    request.slot = sequence->free_slots.count
                       ? sequence->free_slots.items[--sequence->free_slots.count]
                       : sequence->slot_count++;
    *ARRAY_PUSH(&sequence->requests) = request;
    return sequence->requests.count - 1;
}

enum { COLUMN_OP, COLUMN_ID, COLUMN_BYTES };

/* A CSV id is any text, so `keys` maps each live id to the index of its allocation. */
static bool add_csv_alloc(struct sequence *sequence, struct csv *csv, json_t *keys, const char *id)
{
    uint64_t size;
    if (!csv_number(csv, COLUMN_BYTES, &size))
        return false;
    if (size > MAX_POOLED_BYTES)
        return csv_fail(csv, "%" PRIu64 " bytes is more than any device has", size);
    if (json_object_get(keys, id))
        return csv_fail(csv, "id %.64s is allocated again before it is freed", id);
    size_t allocation = add_alloc(sequence, (struct replay_op){.size = size});
    json_object_set_new_nocheck(keys, id, must(json_integer((json_int_t)allocation)));
    return true;
}

static bool add_csv_free(struct sequence *sequence, struct csv *csv, json_t *keys, const char *id)
{
    json_t *known = json_object_get(keys, id);
    if (!known)
        return csv_fail(csv, "id %.64s is freed but is not live; are the rows in order?", id);
    struct replay_op allocation = request_at(sequence, (size_t)json_integer_value(known));
    uint64_t allocated = allocation.size, size = allocated;
    if (*csv_text(csv, COLUMN_BYTES) && !csv_number(csv, COLUMN_BYTES, &size))
        return false;
    if (size != allocated)
        return csv_fail(csv, "id %.64s has %" PRIu64 " bytes, but %" PRIu64 " are freed", id,
                        allocated, size);
    json_object_del(keys, id);
    add_free(sequence, allocation, 0);
    return true;
}

static bool add_csv_row(struct sequence *sequence, struct csv *csv, json_t *keys)
{
    const char *op = csv_text(csv, COLUMN_OP), *id = csv_text(csv, COLUMN_ID);
    bool is_alloc = strcasecmp(op, "alloc") == 0;
    if (!is_alloc && strcasecmp(op, "free") != 0)
        return csv_fail(csv, "op is \"%.64s\"; use alloc or free", op);
    if (!*id)
        return csv_fail(csv, "the id is missing");
    return (is_alloc ? add_csv_alloc : add_csv_free)(sequence, csv, keys, id);
}

bool sequences_from_csv(sequence_list *sequences, FILE *file, const char *name)
{
    static const char *const columns[] = {"op", "id", "bytes", NULL};
    struct csv *csv = csv_open(file, name, columns);
    if (!csv)
        return false;
    add_sequence(sequences);
    json_t *keys = must(json_object());
    while (csv_next(csv) && add_csv_row(&sequences->items[sequences->count - 1], csv, keys))
        continue;
    bool read = !csv_failed(csv);
    json_decref(keys);
    csv_close(csv);
    return read;
}

static struct sequence *sequence_of(sequence_list *sequences, const struct account *account)
{
    if (!account || account->memory != MEMORY_DEVICE || account->device < 0)
        return NULL;
    while (sequences->count <= (size_t)account->device)
        add_sequence(sequences);
    return &sequences->items[account->device];
}

static struct replay_op op_for(const struct site *site, uint64_t size, uint64_t t_ns)
{
    struct replay_op op = {.size = size, .t_ns = t_ns, .stack = site->stack};
    op.requester = requester_of(site->flags & FLAG_FRAMEWORK, site->owner == OWNER_NCCL);
    if (site->level == LEVEL_TENSOR)
        op.requester = REQUESTER_TENSOR;
    else if (site->via == VIA_POOL)
        op.kind = OP_LIVE_ONLY;
    else if (site->via != VIA_MALLOC || (site->flags & FLAG_CAPTURE))
        op.kind = OP_DRIVER;
    return op;
}

struct loading {
    sequence_list *sequences;
    const struct ledger *ledger;
    enum level level;
};

static void block_began(void *context, const struct account *account,
                        const struct lifetime *lifetime, uint64_t t_ns)
{
    (void)t_ns; /* a snapshot's blocks are older, and a pool's clock must be monotonic */
    const struct loading *loading = context;
    struct sequence *sequence = sequence_of(loading->sequences, account);
    const struct site *site =
        lifetime->level == LEVEL_HELD ? NULL : &loading->ledger->sites[lifetime->site];
    if (sequence && site && site_counts_in(site, loading->level))
        *(size_t *)must(addr_map_put(&sequence->live, lifetime_key(lifetime))) =
            add_alloc(sequence, op_for(site, lifetime->size, loading->ledger->t_ns));
}

static void block_ended(void *context, const struct account *account,
                        const struct lifetime *lifetime, uint64_t t_ns)
{
    (void)t_ns;
    const struct loading *loading = context;
    struct sequence *sequence = sequence_of(loading->sequences, account);
    size_t *allocation = sequence ? addr_map_get(&sequence->live, lifetime_key(lifetime)) : NULL;
    if (!allocation)
        return;
    add_free(sequence, request_at(sequence, *allocation), loading->ledger->t_ns);
    addr_map_remove(&sequence->live, allocation);
}

/* What the driver reserves for cuMemAllocAsync's pools and for graphs. */
static void add_reservation(sequence_list *sequences, const struct item *item)
{
    const struct event *event = &item->event;
    struct sequence *sequence = sequence_of(sequences, item->change.account);
    if (sequence && (event->kind == EVENT_ACQUIRE || event->kind == EVENT_RELEASE) &&
        (event->via == VIA_POOL || event->via == VIA_GRAPH))
        *ARRAY_PUSH(&sequence->requests) =
            (struct replay_op){event->size, event->t_ns, .kind = OP_HELD_ONLY,
                               .is_free = event->kind == EVENT_RELEASE};
}

void sequences_from_trace(sequence_list *sequences, struct reading *reading, bool tensors)
{
    struct loading loading = {sequences, .level = tensors ? LEVEL_USED : LEVEL_LIVE};
    struct lifetimes lifetimes = {.began = block_began, .ended = block_ended, .context = &loading};
    struct item item;
    for (enum item_kind kind; (kind = reading_next(reading, &item)) > ITEM_END;) {
        loading.ledger = reading->trace.ledger;
        if (kind == ITEM_EVENT)
            add_reservation(sequences, &item);
        lifetimes_observe(&lifetimes, &reading->trace, kind, &item);
    }
    lifetimes_clear(&lifetimes);
    for (size_t i = 0; i < sequences->count; i++) {
        uint64_t total_bytes = catalog_device(&reading->trace.catalog, (int)i)->total_bytes;
        if (total_bytes > 0)
            sequences->items[i].capacity_bytes = min_u64(total_bytes, MAX_POOLED_BYTES);
    }
}

void sequences_clear(sequence_list *sequences)
{
    FOR_EACH (sequence, sequences) {
        free(sequence->requests.items);
        free(sequence->free_slots.items);
        addr_map_clear(&sequence->live);
    }
    free(sequences->items);
    *sequences = (sequence_list){0};
}
