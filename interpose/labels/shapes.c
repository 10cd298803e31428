#include "interpose/labels/shapes.h"

#include <limits.h>
#include <stdio.h>

#include "base/macros.h"

enum {
    ROUNDING_BYTES = 512,
    /* Operators make their results empty and then resize them, which shows only the item's width.
     * A resize takes the type of an empty tensor of that width among this many before it. */
    RECENT_EMPTIES = 4,
};

static THREAD_LOCAL struct {
    struct shape shape;
    bool is_new; /* made by at::empty, so the next block is certainly its own */
    uint8_t next_type;
    uint8_t turn;
    struct {
        uint8_t type, item_bytes;
    } empties[RECENT_EMPTIES];
} pending;

void shapes_note_type(uint8_t scalar_type)
{
    pending.next_type = scalar_type + 1;
}

/* 0 unless the candidates agree. */
static uint8_t type_of_resized(size_t item_bytes)
{
    uint8_t type = 0;
    for (int i = 0; i < RECENT_EMPTIES; i++) {
        if (!pending.empties[i].type || pending.empties[i].item_bytes != item_bytes)
            continue;
        if (type && type != pending.empties[i].type)
            return 0;
        type = pending.empties[i].type;
    }
    return type;
}

void shapes_note_size(struct torch_sizes sizes, size_t item_bytes, size_t bytes)
{
    uint8_t type = pending.next_type;
    pending.next_type = 0;
    if (type) {
        unsigned slot = pending.turn++ % RECENT_EMPTIES;
        pending.empties[slot].type = bytes == 0 ? type : 0;
        pending.empties[slot].item_bytes = item_bytes;
    }
    pending.shape.item_bytes = 0;
    if (bytes <= LABELLED_BYTES - ROUNDING_BYTES || sizes.count > CATALOG_MAX_DIMENSIONS)
        return;
    for (size_t i = 0; i < sizes.count; i++)
        pending.shape.sizes[i] = sizes.data[i];
    pending.shape.dimensions = sizes.count;
    pending.shape.item_bytes = item_bytes;
    pending.shape.bytes = bytes;
    pending.shape.type = type ? type : type_of_resized(item_bytes);
    pending.is_new = type != 0;
}

/* A view's size is computed too, and no block follows. PyTorch splits off a larger remainder. */
bool shapes_take(uint64_t size, struct shape *taken)
{
    const struct shape *shape = &pending.shape;
    bool fits =
        size >= shape->bytes && size - shape->bytes <= TORCH_SMALL_TENSOR_BYTES + ROUNDING_BYTES;
    bool is_new = pending.is_new && (size == 0 || size >= shape->bytes);
    if (!shape->item_bytes || !(is_new || fits))
        return false;
    *taken = *shape;
    pending.shape.item_bytes = 0;
    return true;
}

const char *shape_dtype(const struct shape *shape, struct short_text *spare)
{
    static const char *const names[] = {TORCH_DTYPES};
    if (shape->type && shape->type <= COUNT_OF(names))
        return names[shape->type - 1];
    snprintf(spare->text, sizeof spare->text, "%d-bit", shape->item_bytes * CHAR_BIT);
    return spare->text;
}
