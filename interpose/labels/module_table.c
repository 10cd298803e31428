#include "interpose/labels/module_table.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/addr_map.h"
#include "base/hash.h"
#include "base/macros.h"
#include "interpose/stacks/pc_cache.h"
#include "interpose/stacks/python/api.h"
#include "trace/record/notice.h"

enum {
    MAX_MODULES = 1 << 18, /* a large mixture of experts has some 10^5 */
    MAX_ROOTS_OF_A_CLASS = 256,
    EAGER_SEARCHES = 8,
    /* A word of the cache is an object's address, then its id, then is_provisional. */
    CACHE_WORDS = 1 << 14,
    VALUE_BITS = 20,
    ALIGNMENT_BITS = 4,
};

struct object_entry {
    struct known_module module;
    uint32_t first_id;
    uint64_t searches, walk;
};

static struct module_tables {
    struct addr_map by_object;    /* of struct object_entry */
    struct addr_map by_weakref;   /* of the object's address */
    struct addr_map ids;          /* by parent and name, with the class and without */
    struct addr_map root_objects; /* by id: the last to have it */
    _Atomic(_Atomic uint64_t *) cache;
} tables;

static bool lock_tables(void)
{
    if (!stacks_lock())
        return false;
    if (!tables.cache) {
        tables.by_object = ADDR_MAP_OF(struct object_entry);
        tables.by_weakref = tables.root_objects = ADDR_MAP_OF(uintptr_t);
        tables.ids = ADDR_MAP_OF(uint32_t);
        tables.cache = calloc(CACHE_WORDS, sizeof(uint64_t));
    }
    if (!tables.cache)
        stacks_unlock();
    return tables.cache != NULL;
}

static _Atomic uint64_t *cache_word(uintptr_t object)
{
    return &tables.cache[hash_word(HASH_SEED, object) % CACHE_WORDS];
}

static NOINLINE struct known_module find_under_lock(uintptr_t address)
{
    if (!lock_tables())
        return (struct known_module){0};
    const struct object_entry *entry = addr_map_get(&tables.by_object, address);
    struct known_module module = entry ? entry->module : (struct known_module){0};
    uint64_t word =
        address >> ALIGNMENT_BITS << VALUE_BITS | module.id << 1 | module.is_provisional;
    if (entry && word >> VALUE_BITS << ALIGNMENT_BITS == address)
        *cache_word(address) = word;
    stacks_unlock();
    return module;
}

struct known_module module_table_find(const void *object)
{
    uintptr_t address = (uintptr_t)object;
    uint64_t word = tables.cache ? *cache_word(address) : 0;
    if (LIKELY(word >> VALUE_BITS << ALIGNMENT_BITS == address))
        return (struct known_module){(word & ((1 << VALUE_BITS) - 1)) >> 1, word & 1};
    return find_under_lock(address);
}

/* The weak reference's callback. Its caller releases the result, and so our reference. */
static py_object *forget(py_object *self, py_object *weakref)
{
    (void)self;
    if (!lock_tables())
        return weakref;
    uintptr_t *object = addr_map_get(&tables.by_weakref, (uintptr_t)weakref);
    struct object_entry *entry = object ? addr_map_get(&tables.by_object, *object) : NULL;
    if (entry) {
        *cache_word(*object) = 0;
        addr_map_remove(&tables.by_object, entry);
    }
    if (object)
        addr_map_remove(&tables.by_weakref, object);
    stacks_unlock();
    return weakref;
}

static void *new_weakref(void *object)
{
    static const struct python_method method = {"mempool_forget_module", forget, METH_O, NULL};
    static void *_Atomic callback;
    if (!callback)
        callback = py.PyCFunction_NewEx(&method, NULL, NULL);
    void *weakref = callback ? py.PyWeakref_NewRef(object, callback) : NULL;
    py.PyErr_Clear();
    return weakref;
}

/* Changes the entry, or adds it if there is a `weakref`, and says whether that was taken. */
static bool store(uintptr_t object, struct known_module module, void *weakref)
{
    struct object_entry *entry = addr_map_get(&tables.by_object, object);
    bool adds = !entry && weakref && addr_map_reserve(&tables.by_object, 1) &&
                addr_map_reserve(&tables.by_weakref, 1);
    if (adds) {
        entry = addr_map_put(&tables.by_object, object);
        entry->first_id = module.id;
        *(uintptr_t *)addr_map_put(&tables.by_weakref, (uintptr_t)weakref) = object;
    }
    if (entry) {
        entry->module = module;
        *cache_word(object) = 0;
    }
    return adds;
}

void module_table_set(void *object, struct known_module module)
{
    if (!module.id)
        return;
    void *weakref = module_table_find(object).id ? NULL : new_weakref(object);
    if (lock_tables()) {
        if (store((uintptr_t)object, module, weakref))
            weakref = NULL;
        stacks_unlock();
    }
    python_release(weakref);
}

bool module_table_should_search(const void *object)
{
    if (!lock_tables())
        return false;
    struct object_entry *entry = addr_map_get(&tables.by_object, (uintptr_t)object);
    uint64_t searches = entry ? ++entry->searches : 0;
    stacks_unlock();
    return searches <= EAGER_SEARCHES || (searches & (searches - 1)) == 0;
}

bool module_table_visit(const void *object, uint64_t walk)
{
    if (!lock_tables())
        return false;
    struct object_entry *entry = addr_map_get(&tables.by_object, (uintptr_t)object);
    bool is_first = entry && entry->walk != walk;
    if (entry)
        entry->walk = walk;
    stacks_unlock();
    return is_first;
}

static uint64_t name_key(uint32_t parent, const char *name)
{
    return hash_text(hash_word(HASH_SEED, parent), name);
}

static uint32_t intern(struct nn_module_info module)
{
    uint64_t key = hash_text(name_key(module.parent, module.name), module.class_name);
    const uint32_t *known = addr_map_get(&tables.ids, key);
    if (known)
        return *known;
    if (catalog_last_id(&process_catalog, TABLE_NN_MODULE) >= MAX_MODULES ||
        tables.ids.count >= 2 * (size_t)MAX_MODULES || !addr_map_reserve(&tables.ids, 2))
        return module.parent;
    uint32_t id = catalog_add_nn_module(&process_catalog, &module);
    *(uint32_t *)addr_map_put(&tables.ids, name_key(module.parent, module.name)) = id;
    return *(uint32_t *)addr_map_put(&tables.ids, key) = id;
}

static void unlock_after_interning(void)
{
    bool is_full = catalog_last_id(&process_catalog, TABLE_NN_MODULE) >= MAX_MODULES;
    stacks_unlock();
    if (is_full)
        notice("module_limit",
               "the trace names %d nn.Modules, which is the limit; new ones count "
               "as their parents",
               MAX_MODULES);
}

uint32_t module_table_child(struct nn_module_info child)
{
    if (!lock_tables())
        return 0;
    uint32_t id = intern(child);
    unlock_after_interning();
    return id;
}

static bool is_taken(uint32_t root, uintptr_t object)
{
    const uintptr_t *holder = addr_map_get(&tables.root_objects, root);
    const struct object_entry *entry =
        holder && *holder != object ? addr_map_get(&tables.by_object, *holder) : NULL;
    return entry && entry->first_id == root;
}

uint32_t module_table_root(const void *object, const char *class_name)
{
    if (!lock_tables())
        return 0;
    uint32_t id = intern((struct nn_module_info){class_name, .class_name = class_name});
    for (int number = 2; number <= MAX_ROOTS_OF_A_CLASS && is_taken(id, (uintptr_t)object);
         number++) {
        char name[256];
        snprintf(name, sizeof name, "%.240s#%d", class_name, number);
        id = intern((struct nn_module_info){name, .class_name = class_name});
    }
    uintptr_t *holder = addr_map_put(&tables.root_objects, id);
    if (holder)
        *holder = (uintptr_t)object;
    unlock_after_interning();
    return id;
}

/* 0 if `id` isn't beneath `base`, or has no counterpart. */
static uint32_t counterpart(uint32_t id, uint32_t base, uint32_t new_base)
{
    if (id == base || id == 0)
        return id ? new_base : 0;
    const struct nn_module_info *module = catalog_nn_module(&process_catalog, id);
    uint32_t parent = counterpart(module->parent, base, new_base);
    const uint32_t *found =
        parent ? addr_map_get(&tables.ids, name_key(parent, module->name)) : NULL;
    return found ? *found : 0;
}

uint32_t module_table_rebase(uint32_t id, uint32_t base, uint32_t new_base)
{
    uint32_t found = base != new_base ? counterpart(id, base, new_base) : 0;
    return found ? found : id;
}

void module_table_atfork_child(void)
{
    tables = (struct module_tables){0}; /* not freed: another thread may have been changing them */
}
