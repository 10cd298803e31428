#include "interpose/frameworks/vtable.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "interpose/stacks/image.h"

enum {
    HEADER_SLOTS = 2, /* the offset to the top and the type's info come before the first method */
    MOST_SLOTS = 256, /* a table doesn't say where it ends, so more than it has are copied */
};

struct search {
    const struct vtable_row *rows;
    size_t count;
};

static void note_if_wanted(const struct function_symbol *symbol, void *context)
{
    const struct search *search = context;
    for (size_t i = 0; i < search->count; i++)
        if (strcmp(symbol->name, search->rows[i].name) == 0)
            *search->rows[i].theirs = (void *)symbol->start;
}

/* Finds the methods, and returns how many slots from `table` can be read. */
static size_t survey(void **table, const void *code, struct search search)
{
    struct maps maps;
    struct image image;
    const struct mapping *home = maps_read(&maps) ? maps_at(&maps, (uintptr_t)table) : NULL;
    size_t slots = home ? min_u64((void **)home->end - table, MOST_SLOTS) : 0;
    if (home && image_load(&maps, (uintptr_t)code, &image)) {
        image_visit_functions(&image, true, note_if_wanted, &search);
        free(image.path);
    }
    maps_free(&maps);
    return slots;
}

static bool replace_slot(void **table, size_t slots, const struct vtable_row *row)
{
    /* No method is null, and the next class's table begins with a zero. */
    for (size_t i = HEADER_SLOTS; i < slots && table[i]; i++) {
        if (table[i] == *row->theirs) {
            table[i] = row->ours;
            return true;
        }
    }
    return false;
}

/* The table is read-only, so the object gets a copy. AddressSanitizer would mind the extra slots.
 */
__attribute__((no_sanitize_address)) bool
vtable_replace(void *object, const void *code, const struct vtable_row *rows, size_t count)
{
    void **table = *(void ***)object - HEADER_SLOTS;
    size_t slots = survey(table, code, (struct search){rows, count});
    void **copy = slots > HEADER_SLOTS ? malloc(slots * sizeof *copy) : NULL;
    if (!copy)
        return false;
    for (size_t i = 0; i < slots; i++)
        copy[i] = table[i];
    for (size_t i = 0; i < count; i++) {
        if (!replace_slot(copy, slots, &rows[i])) {
            free(copy);
            return false;
        }
    }
    *(void ***)object = copy + HEADER_SLOTS;
    return true;
}

#if defined(__aarch64__)
__asm__(".pushsection .text\n .balign 4\n .globl vtable_call_for_large_result\n"
        ".hidden vtable_call_for_large_result\n vtable_call_for_large_result:\n"
        "mov x8, x0\n mov x0, x1\n mov x1, x2\n mov x16, x3\n br x16\n .popsection\n");
#else
void *vtable_call_for_large_result(void *result, void *self, intptr_t word, void *method)
{
    return ((void *(*)(void *, void *, intptr_t))method)(result, self, word);
}
#endif
