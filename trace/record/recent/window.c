#include "trace/record/recent/window.h"

#include <stdlib.h>
#include <string.h>

#include "trace/ledger/copy.h"

#define WINDOW_BYTES (32 * MIB)

/* About 200,000 live blocks. Copying more would hold the writer up, and so the program. */
#define MAX_LEDGER_BYTES (16 * MIB)

/* With fewer, copying the ledger would cost more than the events do. */
enum { MIN_SEGMENT_EVENTS = 128 };

void window_init(struct window *window, uint64_t limit_bytes)
{
    size_t events = min_u64(WINDOW_BYTES, limit_bytes) / WINDOW_SEGMENTS / sizeof(struct event);
    window->segment_events = events < MIN_SEGMENT_EVENTS ? 0 : events;
}

static void release(struct segment *segment)
{
    if (--segment->references)
        return;
    ledger_destroy(segment->ledger);
    free(segment);
}

static void release_all(struct segment_list *list)
{
    while (list->count)
        release(list->items[--list->count]);
}

void window_clear(struct window *window)
{
    release_all(&window->latest);
    release_all(&window->at_failure);
    *window = (struct window){0};
}

static struct segment *open_segment(const struct window *window)
{
    return window->next ? window->latest.items[window->latest.count - 1] : NULL;
}

void window_close(struct window *window, const struct trace_mark *mark)
{
    struct segment *segment = open_segment(window);
    if (!segment)
        return;
    segment->to = *mark;
    segment->count = window->next - segment->events;
    window->next = window->end = NULL;
}

/* Reuses the oldest if it can, since fresh pages cost a fault each. */
static struct segment *make_room(struct window *window)
{
    struct segment_list *latest = &window->latest;
    if (latest->count == WINDOW_SEGMENTS) {
        struct segment *oldest = latest->items[0];
        memmove((void *)latest->items, (void *)(latest->items + 1),
                --latest->count * sizeof *latest->items);
        if (oldest->references == 1) {
            ledger_destroy(oldest->ledger);
            return oldest;
        }
        release(oldest);
    }
    return malloc(sizeof(struct segment) + window->segment_events * sizeof(struct event));
}

void window_open(struct window *window, const struct trace_mark *mark, const struct ledger *ledger)
{
    enum segment_start start = !ledger                ? SEGMENT_AFTER_EVENTS
                               : open_segment(window) ? SEGMENT_AFTER_SEGMENT
                                                      : SEGMENT_AFTER_PAUSE;
    window_close(window, mark);
    struct segment *segment = make_room(window);
    if (!segment) {
        window->segment_events = 0;
        return;
    }
    /* Each event pays for a few bytes of the copy, so a small window takes only a small ledger. */
    size_t most_bytes =
        min_u64(MAX_LEDGER_BYTES, 16 * window->segment_events * sizeof(struct event));
    *segment =
        (struct segment){window->segments++, start, ledger ? ledger_copy(ledger, most_bytes) : NULL,
                         *mark, .references = 1};
    window->latest.items[window->latest.count++] = segment;
    window->next = segment->events;
    window->end = segment->events + window->segment_events;
}

void window_keep_for_failure(struct window *window)
{
    release_all(&window->at_failure);
    window->at_failure = window->latest;
    for (unsigned i = 0; i < window->latest.count; i++)
        window->latest.items[i]->references++;
    window->failures++;
}

static void add_parts(struct excerpt *excerpt, const struct window *window,
                      const struct segment_list *list, const struct trace_mark *now)
{
    for (unsigned i = 0; i < list->count; i++) {
        struct segment *segment = list->items[i];
        const struct segment *last =
            excerpt->count ? excerpt->parts[excerpt->count - 1].segment : NULL;
        bool continues =
            last && last->number + 1 == segment->number && segment->start == SEGMENT_AFTER_SEGMENT;
        if ((last && segment->number <= last->number) ||
            !(continues || segment->ledger || segment->start == SEGMENT_AFTER_EVENTS))
            continue;
        segment->references++;
        excerpt->is_open = segment == open_segment(window);
        excerpt->parts[excerpt->count++] =
            excerpt->is_open
                ? (struct excerpt_part){segment, window->next - segment->events, *now, continues}
                : (struct excerpt_part){segment, segment->count, segment->to, continues};
    }
}

struct excerpt window_excerpt(struct window *window, const struct trace_mark *now)
{
    struct excerpt excerpt = {0};
    add_parts(&excerpt, window, &window->at_failure, now);
    add_parts(&excerpt, window, &window->latest, now);
    return excerpt;
}

void excerpt_release(struct excerpt *excerpt)
{
    while (excerpt->count)
        release(excerpt->parts[--excerpt->count].segment);
}
