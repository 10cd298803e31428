/* Which nn.Module of the catalog each live Python object is. An entry holds only a weak reference,
 * whose callback removes it, so an address that is reused never keeps an old name.
 *
 * Any thread may call. These take the stacks lock, so they must be called without it, except where
 * noted. None reads an object, unless it says that it needs the GIL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "trace/catalog.h"

struct known_module {
    uint32_t id; /* in TABLE_NN_MODULE; 0 if the object is unknown */
    /* It is a root, or no attribute of the module that called it. A parent may yet turn up. */
    bool is_provisional;
};

/* Takes no lock for a module that was looked up lately. */
struct known_module module_table_find(const void *object);

/* Needs the GIL. */
void module_table_set(void *object, struct known_module module);

/* Counts a search for the object's place in a tree, and says whether to make it. Searches that keep
 * coming are made ever more rarely, so none costs time in every step. */
bool module_table_should_search(const void *object);

/* Marks the object, and says whether this is the first time under that nonzero `walk`. */
bool module_table_visit(const void *object, uint64_t walk);

/* The id of that child, which is added if it is new; its parent's once the table is full. */
uint32_t module_table_child(struct nn_module_info child);

/* The id for `object` as a root. Live modules of one class that have been roots are told apart as
 * "GPT" and "GPT#2". */
uint32_t module_table_root(const void *object, const char *class_name);

/* The module with the same path under `new_base` as `id` has under `base`; or else `id`. Call with
 * the stacks lock held. */
uint32_t module_table_rebase(uint32_t id, uint32_t base, uint32_t new_base);

void module_table_atfork_child(void);
