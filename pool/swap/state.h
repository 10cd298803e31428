/* What the parts of the swapping arena share. For pool/swap/ alone. */
#pragma once

#include "pool/policy.h"
#include "pool/spans.h"
#include "pool/swap/pattern.h"
#include "pool/swap/swap.h"

/* A live block of SWAP_MIN_BYTES or more. */
struct large_block {
    struct link in_swap;
    struct range range;
    uint64_t born_op, used_op;
    uint32_t role;
    unsigned exposures; /* of enum exposure */
};

struct owned_frame {
    struct frame frame;
    struct owned_frame *next_spare;
};

/* What the blocks in a page have in common; see swap_survey. */
struct outlook {
    uint64_t idle_ops;   /* until the next use if that is known, or else since the last */
    uint32_t distance;   /* to the next use that is known */
    uint64_t start, end; /* of the live bytes */
    bool pinned;         /* belongs on the device */
    bool foreseen;       /* every use of every block is expected to be seen, at a known time */
    bool lately_used;
};

enum access { NO_ACCESS, READ_ONLY, READ_WRITE };

struct page {
    struct owned_frame *frame;  /* NULL only if no block is in it */
    struct owned_frame *target; /* during a move; unless that is cancelled, nothing can write */
    struct move move;
    enum access access; /* through the page's address */
    enum access wanted; /* from the next swap_resume on */
    bool queued;        /* the copy has yet to start */
    bool cancelled;     /* it may be written, so the copy is worthless */
    bool listed;
    uint64_t live_bytes;
    uint64_t stamp;   /* the latest of the frees in it; see struct pool */
    uint64_t held_at; /* stays where it is while this equals the pool's `call` */
    struct outlook outlook;
};

/* Small blocks often live long, so they have pages of their own. */
enum zone { ZONE_SMALL, ZONE_LARGE, ZONES };

struct swap {
    struct pool pool;
    struct swap_backend backend;
    struct swap_shape shape;
    uint64_t call; /* counts the calls into the pool */

    struct range addresses; /* empty until the first block */
    struct spans zones[ZONES];
    uint64_t zone_tops[ZONES]; /* no page from here on has ever had a frame */
    uint64_t live_bytes[ZONES];
    uint64_t asked_bytes;

    struct page *pages;
    struct page **listed; /* those that have ever had a frame, in any order */
    size_t listed_count;
    struct owned_frame *spares[SIDES];
    uint64_t spare_count[SIDES], frame_count[SIDES];
    uint64_t empty_pages;   /* with a device frame and no block */
    uint64_t drained_stamp; /* no work can touch what was freed up to here */
    uint64_t moving_pages;
    uint64_t restricted_pages; /* with a frame, and not writable */
    bool unresumed;            /* swap_resume has something to do */
    struct page *last_backed;

    struct link large_blocks;
    struct large_block **granules; /* the block at each multiple of SWAP_MIN_BYTES */

    struct pattern pattern;
    uint32_t timed_position;
    bool foreground_only;
    uint64_t clock_ns, due_ns; /* in the pattern's time: now, and the next exchange */
    uint64_t waste_bytes;      /* of device memory, as seen when it ran out */
};

#define FOR_EACH_PAGE(name, swap)                     \
    for (struct page **at_ = (swap)->listed, *(name); \
         at_ < (swap)->listed + (swap)->listed_count && ((name) = *at_); at_++)

#define FOR_PAGES_IN(name, swap, range)                              \
    for (struct page * (name) = page_at(swap, (range).addr),         \
                       *last_ = page_at(swap, range_end(range) - 1); \
         (name) <= last_; (name)++)

static inline struct page *page_at(const struct swap *swap, uint64_t addr)
{
    return &swap->pages[(addr - swap->addresses.addr) >> floor_log2(swap->shape.page_bytes)];
}

static inline uint64_t page_addr(const struct swap *swap, const struct page *page)
{
    return swap->addresses.addr + (uint64_t)(page - swap->pages) * swap->shape.page_bytes;
}

/* The part of `range` that lies in the page. */
static inline struct range page_part(const struct swap *swap, const struct page *page,
                                     struct range range)
{
    uint64_t addr = page_addr(swap, page), start = max_u64(addr, range.addr);
    return (struct range){start, min_u64(addr + swap->shape.page_bytes, range_end(range)) - start};
}

static inline bool page_is_on(const struct page *page, enum side side)
{
    return page->frame && page->frame->frame.side == side;
}

static inline bool page_is_held(const struct swap *swap, const struct page *page)
{
    return page->held_at == swap->call;
}

static inline enum zone zone_at(const struct swap *swap, uint64_t addr)
{
    return addr - swap->addresses.addr < swap->addresses.bytes / ZONES ? ZONE_SMALL : ZONE_LARGE;
}

/* frames.c. "Drained" means that swap_settle has succeeded in this call into the pool. */

/* Device frames that are spare or could be made. */
uint64_t frames_at_hand(const struct swap *swap, uint64_t wanted);
/* Gives a page that has none a frame, on the device if it can. */
bool frames_back(struct swap *swap, struct page *page);
/* Takes the frames of empty pages that no work can touch until `wanted` are at hand, and returns
 * how many are. */
uint64_t frames_gather(struct swap *swap, uint64_t wanted);
/* Returns their bytes. */
uint64_t frames_destroy_spares(struct swap *swap, enum side side);
void frames_destroy_all(struct swap *swap);
void page_add_live(struct swap *swap, struct page *page, int64_t bytes);

/* Gives the spare device frames to the pages that the next blocks are likely to take. */
void frames_back_ahead(struct swap *swap);
/* NULL if the side has none to give. */
struct owned_frame *frame_take(struct swap *swap, enum side side);
void frame_put_spare(struct swap *swap, struct owned_frame *frame);
void page_set_frame(struct swap *swap, struct page *page, struct owned_frame *frame);
bool page_unbind(struct swap *swap, struct page *page);
bool page_release_if_empty(struct swap *swap, struct page *page, enum side side);

/* moves.c. A call into the pool that has used any of these ends with swap_resume. */

/* Drained, and after a survey: begins to move the page to the other side. */
bool move_begin(struct swap *swap, struct page *page, bool background);
/* Has the page made writable where it is, and cancels its move. */
void page_open(struct swap *swap, struct page *page);
/* Drains, and ends every move. False if the backend can't drain. */
bool swap_settle(struct swap *swap);
/* Starts the copies, and maps the pages, that the program's next work is to run with. */
void swap_resume(struct swap *swap);

/* placement.c */

struct spot {
    struct span *span; /* NULL if there is no room */
    struct range range;
};

/* Where a block needs the fewest new frames. Free space on the host counts only with `on_host`. */
struct spot swap_place(const struct swap *swap, enum zone zone, uint64_t bytes, bool on_host);

/* blocks.c */

struct large_block *large_block_at(const struct swap *swap, uint64_t addr);
void large_block_add(struct swap *swap, struct large_block *block, struct range range);
void large_block_remove(struct swap *swap, uint64_t addr);
/* Tells the pattern of an op. */
void swap_advance(struct swap *swap, uint64_t signature, uint64_t host_ns);
/* Brings every page's outlook up to date. */
void swap_survey(struct swap *swap);

/* demand.c: moves that the program waits for. Drained. */

/* Tries to have `wanted` device frames at hand, and returns how many are. */
uint64_t demand_frames(struct swap *swap, uint64_t wanted);

/* schedule.c: moves behind the program's work */

bool schedule_is_active(const struct swap *swap);
/* Drained: begins the moves that the pattern calls for. */
void schedule_begin_moves(struct swap *swap);
/* Drained, and after a survey: while `pages` come in on demand, sends as many out ahead of time. */
void schedule_fill_link(struct swap *swap, uint64_t pages);
/* Whether to drain for that now. */
bool schedule_is_due(struct swap *swap);
/* The device had no frame for `wanted` pages, which the schedule should have seen to. */
void schedule_note_shortage(struct swap *swap, uint64_t wanted);
