#include "interpose/process/array_requests.h"

#include "base/macros.h"
#include "trace/catalog.h"
#include "trace/format/format.h"
#include "trace/record/notice.h"

static THREAD_LOCAL struct array_request this_request;
static _Atomic uint32_t hooked_owners;

struct array_request arrays_begin(enum owner owner)
{
    struct array_request outer = this_request;
    this_request = (struct array_request){.owner = owner};
    return outer;
}

struct array_request arrays_end(struct array_request outer)
{
    struct array_request request = this_request;
    this_request = outer;
    return request;
}

void arrays_note_hooked(enum owner owner)
{
    hooked_owners |= 1U << owner;
}

void arrays_mark_segment(struct event *event)
{
    if (!owner_has_arrays(event->owner))
        return;
    if (event->owner == this_request.owner) {
        this_request.segment = (struct array_place){true, event->memory, event->device};
        if (event->memory != MEMORY_PINNED) /* these caches keep no pool for a graph */
            event->flags = (event->flags & ~FLAG_CAPTURE) | FLAG_SEGMENT;
    } else if (!(hooked_owners >> event->owner & 1) && event->memory == MEMORY_DEVICE &&
               event->via != VIA_POOL) {
        notice(owner_words[event->owner],
               "this build of %s has no allocator that mempool knows, so the trace shows its "
               "blocks but not the arrays in them",
               owner_titles[event->owner]);
    }
}
