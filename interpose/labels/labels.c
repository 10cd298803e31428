#include "interpose/labels/labels.h"

#include <stdlib.h>

#include "base/addr_map.h"
#include "base/hash.h"
#include "base/macros.h"
#include "interpose/labels/backward.h"
#include "interpose/labels/compiled.h"
#include "interpose/labels/dynamo.h"
#include "interpose/labels/module_table.h"
#include "interpose/labels/modules.h"
#include "interpose/labels/shapes.h"
#include "interpose/stacks/pc_cache.h"
#include "trace/record/notice.h"

enum {
    /* How many exact shapes each stack and module keep. Outside modules, one line makes the state
     * of every layer. */
    SHAPES_IN_A_MODULE = 4,
    SHAPES_ELSEWHERE = 64,
    RECORD_SHAPES = 12, /* then a new largest one counts only if it is larger by an eighth */
    RECORD_DIVISOR = 8,
    /* In the whole process. A model of 100 layers has some 10^4 calls. */
    MAX_CALLS = 1 << 17,
    MAX_FURTHER_SHAPES = 1 << 16,
    MAX_EXACT_SHAPES = 1 << 16,
    /* A word of the cache is the high bits of a tensor's key, then its label. */
    CACHE_WORDS = 1 << 15,
    LABEL_MASK = CATALOG_MAX_ID,
};

/* The tensors of one stack, module, dtype and number of dimensions. */
struct call_shapes {
    uint64_t largest_bytes; /* of the shapes that it keeps */
    uint32_t module;
    uint32_t first_label;
    uint32_t kept_shapes;
    uint32_t varied; /* a bit for each dimension */
};

static struct label_tables {
    struct addr_map calls;
    struct addr_map kept; /* labels, by tensor key */
    struct addr_map ids;  /* labels, by content */
    uint32_t exact_shapes;
    _Atomic(_Atomic uint64_t *) cache;
} tables;

struct tensor {
    struct shape shape;
    uint32_t stack, module;
    uint64_t call_key, key;
    bool is_backward;
};

static uint64_t hash_sizes(uint64_t hash, const struct shape *shape)
{
    for (int i = 0; i < shape->dimensions; i++)
        hash = hash_word(hash, shape->sizes[i]);
    return hash;
}

static uint64_t hash_kind(uint64_t hash, const struct shape *shape)
{
    return hash_word(hash, shape->type << 16 | shape->item_bytes << 8 | shape->dimensions);
}

static uint32_t intern(uint32_t module, const struct shape *shape, bool may_add)
{
    uint64_t key = hash_sizes(hash_kind(hash_word(HASH_SEED, module), shape), shape);
    uint32_t *id = may_add ? addr_map_put(&tables.ids, key) : addr_map_get(&tables.ids, key);
    if (id && !*id) {
        struct short_text spare;
        struct label_info label = {shape->item_bytes ? shape_dtype(shape, &spare) : "",
                                   shape->sizes, shape->dimensions, module};
        *id = catalog_add_label(&process_catalog, &label);
    }
    return id ? *id : 0;
}

static bool keeps_shape(const struct call_shapes *call, uint64_t bytes)
{
    uint32_t usual = call->module ? SHAPES_IN_A_MODULE : SHAPES_ELSEWHERE;
    if (call->kept_shapes && tables.kept.count >= tables.calls.count + MAX_FURTHER_SHAPES)
        return false;
    uint64_t margin =
        call->kept_shapes < usual + RECORD_SHAPES ? 0 : call->largest_bytes / RECORD_DIVISOR;
    return call->kept_shapes < usual || bytes > call->largest_bytes + margin;
}

static struct tensor_labels fold(const struct call_shapes *call, struct shape shape)
{
    uint32_t newest = catalog_last_id(&process_catalog, TABLE_LABEL);
    uint32_t exact = intern(0, &shape, tables.exact_shapes < MAX_EXACT_SHAPES);
    tables.exact_shapes += exact > newest;
    for (int i = 0; i < shape.dimensions; i++)
        if (call->varied >> i & 1)
            shape.sizes[i] = SIZE_VARIES;
    return (struct tensor_labels){intern(call->module, &shape, true), exact};
}

static struct tensor_labels label_new_shape(struct call_shapes *call, const struct tensor *tensor)
{
    const struct label_info *first = catalog_label(&process_catalog, call->first_label);
    for (uint32_t i = 0; i < first->dimensions; i++)
        call->varied |= (uint32_t)(first->sizes[i] != tensor->shape.sizes[i]) << i;
    uint32_t *kept =
        keeps_shape(call, tensor->shape.bytes) ? addr_map_put(&tables.kept, tensor->key) : NULL;
    if (!kept)
        return fold(call, tensor->shape);
    *kept = intern(call->module, &tensor->shape, true);
    if (call->kept_shapes++ == 0)
        call->first_label = *kept;
    call->largest_bytes = max_u64(call->largest_bytes, tensor->shape.bytes);
    return (struct tensor_labels){*kept, 0};
}

static struct tensor_labels label_under_lock(const struct tensor *tensor)
{
    if (!tables.cache) {
        tables.calls = ADDR_MAP_OF(struct call_shapes);
        tables.kept = tables.ids = ADDR_MAP_OF(uint32_t);
        tables.cache = calloc(CACHE_WORDS, sizeof(uint64_t));
        if (!tables.cache)
            return (struct tensor_labels){0};
    }
    const uint32_t *kept = addr_map_get(&tables.kept, tensor->key);
    if (kept) {
        tables.cache[tensor->key % CACHE_WORDS] = (tensor->key & ~(uint64_t)LABEL_MASK) | *kept;
        return (struct tensor_labels){*kept, 0};
    }
    struct call_shapes *call = addr_map_get(&tables.calls, tensor->call_key);
    if (!call && tables.calls.count < MAX_CALLS &&
        (call = addr_map_put(&tables.calls, tensor->call_key)))
        call->module = compiled_module_of(tensor->stack, tensor->module, tensor->is_backward);
    return call ? label_new_shape(call, tensor) : (struct tensor_labels){0};
}

static NOINLINE struct tensor_labels learn(const struct tensor *tensor)
{
    if (!stacks_lock())
        return (struct tensor_labels){0};
    size_t calls_before = tables.calls.count;
    struct tensor_labels labels = label_under_lock(tensor);
    size_t calls = tables.calls.count;
    stacks_unlock();
    if (calls > calls_before && calls == MAX_CALLS)
        notice("label_limit",
               "%d pairs of a stack and an nn.Module have labels, which is the "
               "limit; tensors of new ones get no module or shape",
               MAX_CALLS);
    if (calls > calls_before && !tensor->module)
        modules_check_stack(tensor->stack);
    if (calls > calls_before)
        compiled_report_losses();
    return labels;
}

struct tensor_labels labels_of_tensor(uint32_t stack, uint64_t size, bool is_backward,
                                      bool is_workspace)
{
    struct tensor tensor = {.stack = stack, .is_backward = is_backward};
    if (!shapes_take(size, &tensor.shape) && size == 0)
        return (struct tensor_labels){0};
    if (is_workspace)
        tensor.shape = (struct shape){0};
    tensor.module = modules_current();
    if (!tensor.module && is_backward)
        tensor.module = backward_module();
    tensor.call_key =
        hash_kind(hash_word(HASH_SEED, (uint64_t)stack << 32 | tensor.module), &tensor.shape);
    tensor.key = hash_sizes(tensor.call_key, &tensor.shape);
    uint64_t word = tables.cache ? tables.cache[tensor.key % CACHE_WORDS] : 0;
    if (((word ^ tensor.key) & ~(uint64_t)LABEL_MASK) == 0)
        return (struct tensor_labels){word & LABEL_MASK, 0};
    return learn(&tensor);
}

void labels_atfork_child(void)
{
    tables = (struct label_tables){0}; /* not freed: another thread may have been changing them */
    module_table_atfork_child();
    backward_atfork_child();
    dynamo_atfork_child();
    compiled_atfork_child();
}
