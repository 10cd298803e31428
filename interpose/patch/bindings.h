/* Lists the places where the dynamic loader binds a symbol in each loaded file, and redirects a
 * call by rewriting its slot in the global offset table (GOT). Keeps no state. These use the
 * loader's locks, so any thread may call, but with no lock of ours held unless stated. */
#pragma once

#include <stdbool.h>

#include "interpose/patch/library.h"

struct binding {
    const char *symbol; /* good only during the visit, like the file's path */
    struct loaded_library file;
    void **slot;
    bool is_own;  /* the file defines the symbol itself */
    bool is_call; /* through the PLT; otherwise the file may have copied the address */
};

/* What the slot of a call holds now. */
static inline void *binding_target(const struct binding *binding)
{
    return __atomic_load_n(binding->slot, __ATOMIC_ACQUIRE);
}

/* Visits the bindings whose symbol contains `part`. The visitor must not use the loader. */
void bindings_visit(const char *part, void (*visit)(const struct binding *, void *), void *data);

/* Waits until the file is fully loaded, and keeps it loaded for good. Returns the function that
 * the call goes to, or NULL if that is unknown. */
void *binding_resolve(const struct binding *binding);

/* After binding_resolve. One thread at a time, which may hold a lock. */
static inline bool binding_redirect(const struct binding *binding, void *function)
{
    return library_write_slot(&binding->file, binding->slot, function);
}

/* Sends a fully loaded library's calls of another library's function to `hook`. Unlike a preloaded
 * definition, this works for a function of the executable's too. Returns false if it has no such
 * call, or one couldn't be redirected. */
bool bindings_replace_import(const struct loaded_library *library, const char *name, void *hook);
