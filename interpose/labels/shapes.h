/* The shape and dtype of the tensor that a thread is about to allocate. PyTorch's allocator is told
 * only a size, but the thread has computed that from the shape just before. All state is the
 * thread's own. */
#pragma once

#include "base/units.h"
#include "interpose/frameworks/abi/torch.h"
#include "trace/catalog.h"

#define LABELLED_BYTES MIB /* smaller tensors get no label */

struct shape {
    int64_t sizes[CATALOG_MAX_DIMENSIONS];
    uint64_t bytes;
    uint8_t dimensions;
    uint8_t item_bytes; /* 0 if the shape is unknown */
    uint8_t type;       /* c10::ScalarType plus one; 0 if unknown */
};

/* at::empty on CUDA has begun, and will compute its size next. */
void shapes_note_type(uint8_t scalar_type);

/* PyTorch has computed a storage's size: for a new tensor, a resize or a view. */
void shapes_note_size(struct torch_sizes sizes, size_t item_bytes, size_t bytes);

/* Takes the shape behind a block of `size` bytes; false if it was asked for by size alone. With a
 * `size` of 0, takes that of a large at::empty in progress. */
bool shapes_take(uint64_t size, struct shape *taken);

/* "bfloat16"; or "32-bit" where only the width is known, which is written into `spare`. */
const char *shape_dtype(const struct shape *shape, struct short_text *spare);
