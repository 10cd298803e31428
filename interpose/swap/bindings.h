/* Lists the places where the dynamic loader binds a symbol in each loaded file, and redirects a
 * call by rewriting its slot in the global offset table (GOT). Keeps no state. These use the
 * loader's locks, so any thread may call, but with no lock of ours held unless stated. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct binding {
    const char *symbol, *path; /* good only during the visit; the program's path is "" */
    uintptr_t bias;            /* the file's load bias */
    void **slot;
    bool is_own;       /* the file defines the symbol itself */
    bool is_call;      /* through the PLT; otherwise the file may have copied the address */
    bool is_read_only; /* by RELRO */
};

/* What the slot of a call holds now. */
static inline void *binding_target(const struct binding *binding)
{
    return __atomic_load_n(binding->slot, __ATOMIC_ACQUIRE);
}

/* Visits the bindings whose symbol contains `part`. The visitor must not use the loader. */
void bindings_visit(const char *part, void (*visit)(const struct binding *, void *), void *data);

/* How many files have ever been loaded. */
uint64_t bindings_load_count(void);

/* Waits until the file is fully loaded, and keeps it loaded for good. Returns the function that
 * the call goes to, or NULL if that is unknown. */
void *binding_resolve(const struct binding *binding);

/* After binding_resolve. One thread at a time, which may hold a lock. */
bool binding_redirect(const struct binding *binding, void *function);
