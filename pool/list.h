/* An intrusive, circular, doubly linked list. The head is a link of its own, so it must not move
 * once it is initialised. Not thread-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct link {
    struct link *next, *prev;
};

/* The `type` that has `pointer` as its `member`. */
#define HOLDER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* The list must not change during the walk. */
#define FOR_EACH_LINK(name, head) \
    for (const struct link *(name) = (head)->next; (name) != (head); (name) = (name)->next)

static inline void list_init(struct link *head)
{
    head->next = head->prev = head;
}

static inline bool list_is_empty(const struct link *head)
{
    return head->next == head;
}

/* With the head as `before`, the item becomes the first. */
static inline void list_insert(struct link *before, struct link *item)
{
    *item = (struct link){.next = before->next, .prev = before};
    before->next->prev = item;
    before->next = item;
}

static inline void list_remove(struct link *item)
{
    item->prev->next = item->next;
    item->next->prev = item->prev;
}
