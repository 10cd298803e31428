#include "interpose/process/scopes.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/macros.h"
#include "trace/catalog.h"

enum {
    MAX_DEPTH = 64,
    MAX_SCOPES = 1 << 16, /* names such as "step 12345" never repeat */
    SLOTS = 2 * MAX_SCOPES,
};

/* Never freed or moved. It enters the catalog only when memory is first allocated within it. */
struct scope_node {
    struct scope_node *parent;
    uint64_t hash; /* of the names from the outermost scope in */
    _Atomic uint32_t id;
    uint32_t depth;
    char name[];
};

static struct scope_node *_Atomic slots[SLOTS];
static _Atomic uint32_t scope_count;

static THREAD_LOCAL struct scope_node *current;
static THREAD_LOCAL uint64_t ignored_pushes;

static struct scope_node *new_scope(const char *name, uint64_t hash)
{
    if (scope_count >= MAX_SCOPES)
        return NULL;
    if (++scope_count == MAX_SCOPES)
        log_error("the program has named %d different scopes, which is the limit; "
                  "memory in new ones counts for the scope around them",
                  MAX_SCOPES);
    int saved_errno = errno;
    size_t length = strnlen(name, CATALOG_MAX_TEXT);
    struct scope_node *scope = calloc(1, sizeof *scope + length + 1);
    errno = saved_errno;
    if (!scope)
        return NULL;
    scope->parent = current;
    scope->hash = hash;
    scope->depth = current ? current->depth + 1 : 1;
    memcpy(scope->name, name, length);
    return scope;
}

static struct scope_node *inner_scope(const char *name)
{
    uint64_t hash = hash_text(current ? current->hash : HASH_SEED, name);
    for (uint64_t i = hash;; i++) {
        struct scope_node *found = slots[i % SLOTS];
        if (!found) {
            struct scope_node *made = new_scope(name, hash);
            if (!made || atomic_compare_exchange_strong(&slots[i % SLOTS], &found, made))
                return made;
            free(made);
        }
        if (found->hash == hash)
            return found;
    }
}

void scope_push(const char *name)
{
    bool has_room = ignored_pushes == 0 && (!current || current->depth < MAX_DEPTH);
    struct scope_node *inner = has_room && name ? inner_scope(name) : NULL;
    if (inner)
        current = inner;
    else
        ignored_pushes++;
}

void scope_pop(void)
{
    if (ignored_pushes > 0)
        ignored_pushes--;
    else if (current)
        current = current->parent;
}

static NOINLINE uint32_t id_of(struct scope_node *scope)
{
    if (!scope)
        return 0;
    uint32_t id = scope->id;
    if (id != 0)
        return id;
    int saved_errno = errno;
    uint32_t added = catalog_add_scope(&process_catalog, scope->name, id_of(scope->parent));
    errno = saved_errno;
    return atomic_compare_exchange_strong(&scope->id, &id, added) ? added : id;
}

uint32_t scope_current(void)
{
    return current ? id_of(current) : 0;
}

void scopes_atfork_child(void)
{
    for (size_t i = 0; scope_count > 0 && i < SLOTS; i++)
        if (slots[i] && slots[i]->id != 0)
            slots[i]->id = 0;
}
