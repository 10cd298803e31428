#include "interpose/stacks/frame_rule.h"

#include <stdbool.h>
#include <stddef.h>

#include "base/array.h"

/* DWARF's register numbers, and how many of them libgcc keeps. */
#if defined(__x86_64__)
enum { DWARF_FP = 6, DWARF_SP = 7, DWARF_RETURN = 16, DWARF_COLUMNS = 18 };
#elif defined(__aarch64__)
enum { DWARF_FP = 29, DWARF_SP = 31, DWARF_RETURN = 30, DWARF_COLUMNS = 98 };
#else
#error "mempool walks stacks on x86-64 and AArch64 only"
#endif

/* What __frame_state_for fills in. libgcc keeps this layout fixed for old binaries. */
struct frame_state {
    void *cfa;
    void *eh_ptr;
    long cfa_offset;
    long args_size;
    long offset[DWARF_COLUMNS];
    unsigned short cfa_register;
    unsigned short return_column;
    char how[DWARF_COLUMNS];
};
enum { HOW_UNSAVED, HOW_AT_OFFSET };

struct eh_bases {
    void *text, *data, *function;
};

struct frame_state *__frame_state_for(void *pc, struct frame_state *state);
const void *_Unwind_Find_FDE(void *pc, struct eh_bases *bases);

/* .eh_frame_hdr as linkers write it: a sorted table of 32-bit offsets from its own start. */
struct eh_header {
    uint8_t version, pointer_encoding, count_encoding, table_encoding;
    int32_t eh_frame;
    uint32_t count;
    struct {
        int32_t function, fde;
    } table[];
};
enum { PCREL_SDATA4 = 0x1b, UDATA4 = 0x03, DATAREL_SDATA4 = 0x3b };

/* A Frame Description Entry with 32-bit pointers. Unlike the table, it has the function's size. */
struct fde {
    uint32_t length, cie;
    int32_t function;
    uint32_t function_size;
};

static struct found_fde {
    const struct fde *fde;
    uintptr_t function;
} found;

static struct found_fde find_fde(const struct eh_header *header, uintptr_t pc)
{
    if (!header || header->version != 1 || header->pointer_encoding != PCREL_SDATA4 ||
        header->count_encoding != UDATA4 || header->table_encoding != DATAREL_SDATA4)
        return (struct found_fde){0};
    uintptr_t base = (uintptr_t)header;
    size_t low = PARTITION_POINT(i, header->count, base + header->table[i].function <= pc);
    if (low == 0)
        return (struct found_fde){0};

    const struct fde *fde = (const struct fde *)(base + header->table[low - 1].fde);
    uintptr_t function = base + header->table[low - 1].function;
    /* Code built with -mcmodel=large has 64-bit pointers; the size then follows one word later. */
    const uint32_t *size = &fde->function_size;
    if (*size == 0 || *size == UINT32_MAX)
        size++;
    return pc - function < *size ? (struct found_fde){fde, function} : (struct found_fde){0};
}

/* Replaces libgcc's search, which takes the dynamic loader's lock before glibc 2.35. It is hidden,
 * so only our copy of libgcc calls it. */
const void *_Unwind_Find_FDE(void *pc, struct eh_bases *bases)
{
    (void)pc;
    *bases = (struct eh_bases){.function = (void *)found.function};
    return found.fde;
}

static bool is_inside_frame(const struct frame_state *state, int column)
{
    return state->how[column] == HOW_AT_OFFSET && state->offset[column] < 0 &&
           state->offset[column] >= -state->cfa_offset;
}

static bool is_simple_frame(const struct frame_state *state)
{
    return (state->cfa_register == DWARF_SP || state->cfa_register == DWARF_FP) &&
           state->cfa_offset <= INT32_MAX && state->return_column == DWARF_RETURN &&
           is_inside_frame(state, DWARF_RETURN) &&
           (state->how[DWARF_FP] == HOW_UNSAVED || is_inside_frame(state, DWARF_FP));
}

struct frame_rule frame_rule_at(const struct image *image, uintptr_t return_address)
{
    uintptr_t call = return_address - 1;
    struct frame_state state;
    found = find_fde((const struct eh_header *)image->eh_frame_header, call);
    if (!found.fde || !__frame_state_for((void *)call, &state) || !is_simple_frame(&state))
        return (struct frame_rule){.base = BASE_NONE};
    return (struct frame_rule){
        .size = (int32_t)state.cfa_offset,
        .return_slot = (int32_t)state.offset[DWARF_RETURN],
        .fp_slot = state.how[DWARF_FP] == HOW_UNSAVED ? 0 : (int32_t)state.offset[DWARF_FP],
        .base = state.cfa_register == DWARF_SP ? BASE_SP : BASE_FP,
    };
}
