/* A ring of chunks: the caller fills them, any idle thread parses them, and the caller consumes
 * them in order. While its next chunk isn't ready, the caller parses too. */
#include "trace/read/chunk_queue.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/units.h"

enum {
    /* Small and without read-ahead, since many callers want only the start line. */
    FIRST_CHUNK_BYTES = 1024,
    /* About a millisecond of parsing, and small enough to stay in the cache. */
    CHUNK_BYTES = 128 * 1024,
    CHUNKS_PER_THREAD = 4,
    /* Applying an event takes a twentieth of the time of parsing it, so more would sit idle. */
    MAX_THREADS = 16,
};

struct queued_chunk {
    struct chunk chunk;
    bool parsed;
};

struct chunk_queue {
    struct chunk_source source;
    bool all_read;
    unsigned wanted_workers, worker_count;
    pthread_t workers[MAX_THREADS];

    pthread_mutex_t lock; /* guards the counts, `closing`, and each slot's `parsed` */
    pthread_cond_t was_filled, was_parsed;
    uint64_t taken, claimed, filled; /* chunks so far: taken <= claimed <= filled */
    bool closing;
    unsigned slot_count;
    struct queued_chunk slots[];
};

struct chunk_queue *chunk_queue_create(struct input *input, unsigned threads)
{
    threads = min_u64(threads, MAX_THREADS);
    unsigned slot_count = threads > 1 ? threads * CHUNKS_PER_THREAD : 1;
    struct chunk_queue *queue = calloc(1, sizeof *queue + slot_count * sizeof(struct queued_chunk));
    if (!queue)
        return NULL;
    queue->source.input = input;
    queue->wanted_workers = threads - 1;
    queue->slot_count = slot_count;
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->was_filled, NULL);
    pthread_cond_init(&queue->was_parsed, NULL);
    return queue;
}

void chunk_queue_destroy(struct chunk_queue *queue)
{
    if (!queue)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_cond_broadcast(&queue->was_filled);
    pthread_mutex_unlock(&queue->lock);
    for (unsigned i = 0; i < queue->worker_count; i++)
        pthread_join(queue->workers[i], NULL);
    for (unsigned i = 0; i < queue->slot_count; i++)
        chunk_clear(&queue->slots[i].chunk);
    pthread_cond_destroy(&queue->was_parsed);
    pthread_cond_destroy(&queue->was_filled);
    pthread_mutex_destroy(&queue->lock);
    free(queue->source.rest.data);
    free(queue);
}

/* With the lock held: parses the oldest chunk that nobody has, or else waits for `event`. */
static void parse_or_wait(struct chunk_queue *queue, pthread_cond_t *event)
{
    if (queue->claimed == queue->filled) {
        pthread_cond_wait(event, &queue->lock);
        return;
    }
    struct queued_chunk *slot = &queue->slots[queue->claimed++ % queue->slot_count];
    pthread_mutex_unlock(&queue->lock);
    chunk_parse(&slot->chunk);
    pthread_mutex_lock(&queue->lock);
    slot->parsed = true;
    pthread_cond_signal(&queue->was_parsed);
}

static void *work(void *argument)
{
    struct chunk_queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    while (!queue->closing)
        parse_or_wait(queue, &queue->was_filled);
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

/* Workers start only as chunks queue up, so a small file gets none. None are required. */
static void add_worker(struct chunk_queue *queue)
{
    if (queue->worker_count == queue->wanted_workers || queue->all_read || queue->filled < 3)
        return;
    if (pthread_create(&queue->workers[queue->worker_count], NULL, work, queue) == 0)
        queue->worker_count++;
    else
        queue->wanted_workers = queue->worker_count;
}

static void fill_one(struct chunk_queue *queue)
{
    struct queued_chunk *slot = &queue->slots[queue->filled % queue->slot_count];
    chunk_fill(&slot->chunk, &queue->source, queue->filled ? CHUNK_BYTES : FIRST_CHUNK_BYTES);
    queue->all_read = slot->chunk.is_last;
    pthread_mutex_lock(&queue->lock);
    slot->parsed = false;
    queue->filled++;
    pthread_cond_signal(&queue->was_filled);
    pthread_mutex_unlock(&queue->lock);
    add_worker(queue);
}

const struct chunk *chunk_queue_next(struct chunk_queue *queue)
{
    unsigned ahead = queue->taken ? queue->slot_count : 1;
    while (!queue->all_read && queue->filled < queue->taken + ahead)
        fill_one(queue);

    struct queued_chunk *slot = &queue->slots[queue->taken++ % queue->slot_count];
    pthread_mutex_lock(&queue->lock);
    while (!slot->parsed)
        parse_or_wait(queue, &queue->was_parsed);
    pthread_mutex_unlock(&queue->lock);
    return &slot->chunk;
}
