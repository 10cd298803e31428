/* An input's chunks, parsed ahead on several threads and handed out in order. One thread at a time
 * may call; the queue's own threads only parse. */
#pragma once

#include "trace/read/chunk.h"

struct chunk_queue;

/* `threads` counts the caller's. The input stays the caller's, and must
 * outlive the queue. NULL if the host is out of memory. */
struct chunk_queue *chunk_queue_create(struct input *input, unsigned threads);
void chunk_queue_destroy(struct chunk_queue *queue);

/* The next chunk, good until the next call. Don't call again after the last one. */
const struct chunk *chunk_queue_next(struct chunk_queue *queue);
