/* A table is an array of pointers in segments of doubling size, so nothing moves while another
 * thread reads. */
#include "trace/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "trace/catalog_copy.h"

enum { FIRST_SEGMENT_BITS = 4 };

typedef _Atomic(void *) entry_slot;

struct catalog process_catalog;

static const union catalog_entry empty_entries[CATALOG_TABLES] = {
    [TABLE_DEVICE].device = {.uuid = "", .name = ""},
    [TABLE_MODULE].module = {.path = "", .build_id = ""},
    [TABLE_FUNCTION].function = {.file = "", .name = ""},
    [TABLE_SCOPE].scope = {.name = ""},
    [TABLE_NN_MODULE].nn_module = {.name = "", .class_name = ""},
    [TABLE_LABEL].label = {.dtype = ""},
    [TABLE_NOTICE].named = {.name = "", .text = ""},
    [TABLE_FACT].named = {.name = "", .text = ""},
};

static uint32_t segment_size(unsigned segment)
{
    return UINT32_C(1) << (segment + FIRST_SEGMENT_BITS);
}

static unsigned segment_of(uint32_t id)
{
    return 31 - __builtin_clz(id + segment_size(0)) - FIRST_SEGMENT_BITS;
}

/* NULL if the id's segment doesn't exist. */
static entry_slot *find_slot(const struct catalog *catalog, enum catalog_table table, uint32_t id)
{
    if (id == 0 || id > CATALOG_MAX_ID)
        return NULL;
    unsigned segment = segment_of(id);
    entry_slot *slots = atomic_load(&catalog->tables[table].segments[segment]);
    return slots ? &slots[id + segment_size(0) - segment_size(segment)] : NULL;
}

static entry_slot *make_slot(struct catalog *catalog, enum catalog_table table, uint32_t id)
{
    if (id != 0 && id <= CATALOG_MAX_ID && !find_slot(catalog, table, id)) {
        unsigned segment = segment_of(id);
        entry_slot *none = NULL, *slots = calloc(segment_size(segment), sizeof *slots);
        if (!atomic_compare_exchange_strong(&catalog->tables[table].segments[segment], &none,
                                            slots))
            free((void *)slots);
    }
    return find_slot(catalog, table, id);
}

/* The slot is filled before `last_id` passes it, so the writer never sees a partial entry. A thread
 * that loses the compare-and-swap raises `last_id` for the winner instead of waiting. */
static bool claim(struct catalog *catalog, enum catalog_table table, uint32_t id, void *entry)
{
    void *none = NULL;
    bool won = atomic_compare_exchange_strong(find_slot(catalog, table, id), &none, entry);
    _Atomic uint32_t *last_id = &catalog->tables[table].last_id;
    uint32_t seen = atomic_load(last_id);
    while (seen < id && !atomic_compare_exchange_weak(last_id, &seen, id))
        continue;
    return won;
}

static uint32_t add(struct catalog *catalog, enum catalog_table table, const void *entry)
{
    void *copy = catalog_copy_entry(table, entry);
    while (copy) {
        uint32_t id = catalog_last_id(catalog, table) + 1;
        if (!make_slot(catalog, table, id))
            break;
        if (claim(catalog, table, id, copy))
            return id;
    }
    free(copy);
    return 0;
}

bool catalog_put(struct catalog *catalog, enum catalog_table table, uint32_t id, const void *entry)
{
    void *copy = make_slot(catalog, table, id) ? catalog_copy_entry(table, entry) : NULL;
    if (copy && claim(catalog, table, id, copy))
        return true;
    free(copy);
    return false;
}

bool catalog_has(const struct catalog *catalog, enum catalog_table table, uint32_t id)
{
    return catalog_get(catalog, table, id) != &empty_entries[table];
}

const void *catalog_get(const struct catalog *catalog, enum catalog_table table, uint32_t id)
{
    entry_slot *slot = find_slot(catalog, table, id);
    const void *entry = slot ? atomic_load(slot) : NULL;
    return entry ? entry : &empty_entries[table];
}

uint32_t catalog_last_id(const struct catalog *catalog, enum catalog_table table)
{
    return atomic_load(&catalog->tables[table].last_id);
}

void catalog_clear(struct catalog *catalog)
{
    for (int table = 0; table < CATALOG_TABLES; table++) {
        for (unsigned segment = 0; segment < CATALOG_SEGMENTS; segment++) {
            entry_slot *slots = catalog->tables[table].segments[segment];
            for (uint32_t i = 0; slots && i < segment_size(segment); i++)
                free(slots[i]);
            free((void *)slots);
        }
    }
    free((void *)catalog->process);
    memset(catalog, 0, sizeof *catalog);
}

bool catalog_set_device(struct catalog *catalog, int device, const struct device_info *info)
{
    return device >= 0 && device < MAX_DEVICES &&
           catalog_put(catalog, TABLE_DEVICE, device + 1, info);
}

uint32_t catalog_add_module(struct catalog *catalog, const char *path, const char *build_id)
{
    return add(catalog, TABLE_MODULE, &(struct module_info){path, build_id});
}

uint32_t catalog_add_function(struct catalog *catalog, const char *file, const char *name)
{
    return add(catalog, TABLE_FUNCTION, &(struct function_info){file, name});
}

uint32_t catalog_add_python(struct catalog *catalog, const struct python_frame *frames,
                            uint32_t depth)
{
    return add(catalog, TABLE_PYTHON, &(struct python_part){frames, depth});
}

uint32_t catalog_add_native(struct catalog *catalog, const struct native_frame *frames,
                            uint32_t depth)
{
    return add(catalog, TABLE_NATIVE, &(struct native_part){frames, depth});
}

uint32_t catalog_add_stack(struct catalog *catalog, uint32_t python, uint32_t native)
{
    return add(catalog, TABLE_STACK, &(struct stack_info){python, native});
}

uint32_t catalog_nn_module_depth(const struct catalog *catalog, uint32_t id)
{
    uint32_t depth = 0;
    for (; id && depth < CATALOG_MAX_NESTING; id = catalog_nn_module(catalog, id)->parent)
        depth++;
    return depth;
}

uint32_t catalog_add_nn_module(struct catalog *catalog, const struct nn_module_info *module)
{
    if (catalog_nn_module_depth(catalog, module->parent) >= CATALOG_MAX_NESTING)
        return module->parent;
    return add(catalog, TABLE_NN_MODULE, module);
}

uint32_t catalog_add_label(struct catalog *catalog, const struct label_info *label)
{
    return add(catalog, TABLE_LABEL, label);
}

uint32_t catalog_add_named(struct catalog *catalog, enum catalog_table table, const char *name,
                           const char *text)
{
    return add(catalog, table, &(struct named_text){name, text});
}

uint32_t catalog_add_holders(struct catalog *catalog, const struct holders *holders)
{
    return add(catalog, TABLE_HOLDERS, &holders);
}

const struct holders *catalog_holders(const struct catalog *catalog)
{
    const union catalog_entry *last =
        catalog_get(catalog, TABLE_HOLDERS, catalog_last_id(catalog, TABLE_HOLDERS));
    return last->holders;
}

const char *catalog_find_named(const struct catalog *catalog, enum catalog_table table,
                               const char *name)
{
    for (uint32_t id = 1; id <= catalog_last_id(catalog, table); id++) {
        const struct named_text *entry = catalog_get(catalog, table, id);
        if (strcmp(entry->name, name) == 0)
            return entry->text;
    }
    return NULL;
}

uint32_t catalog_scope_depth(const struct catalog *catalog, uint32_t scope)
{
    uint32_t depth = 0;
    for (; scope && depth <= CATALOG_MAX_NESTING; scope = catalog_scope(catalog, scope)->parent)
        depth++;
    return depth;
}

uint32_t catalog_add_scope(struct catalog *catalog, const char *name, uint32_t parent)
{
    if (catalog_scope_depth(catalog, parent) >= CATALOG_MAX_NESTING)
        return parent;
    return add(catalog, TABLE_SCOPE, &(struct scope_info){name, parent});
}
