/* Parses an input's chunks ahead on worker threads, and returns them in order. One thread at a time
 * may call. */
#pragma once

#include "trace/read/chunk.h"

struct chunk_queue;

/* `threads` includes the caller's. The input must outlive the queue. NULL if out of memory. */
struct chunk_queue *chunk_queue_create(struct input *input, unsigned threads);
void chunk_queue_destroy(struct chunk_queue *queue);

/* The next chunk, good until the next call. Don't call again after the last one. */
const struct chunk *chunk_queue_next(struct chunk_queue *queue);
