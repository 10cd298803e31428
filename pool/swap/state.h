/* What the parts of the swapping arena share. For pool/swap/ alone. */
#pragma once

#include "pool/arena/spans.h"
#include "pool/policy.h"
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
    enum access access;    /* through the page's address */
    enum access wanted;    /* from the next swap_resume on */
    uint64_t unsent_bytes; /* of the move, whose copy has yet to start */
    bool marked;           /* all of the copy is before the latest mark */
    bool cancelled;        /* it may be written, so the copy is worthless */
    bool listed;
    bool in_place;           /* is to stay on the host while the step lasts */
    uint64_t next_stream_op; /* until then, its bytes have been counted for this step */
    uint64_t live_bytes;
    uint64_t epoch;   /* the latest of the frees in it; see struct pool */
    uint64_t held_at; /* stays where it is while this equals the pool's `call` */
    struct outlook outlook;
};

/* A point in the program's work. */
struct mark {
    uint64_t epoch; /* of the latest free before it */
    uint64_t op_count;
};

/* The first step in which pages are used in place. */
struct trial {
    uint64_t end_op;    /* 0 before it */
    uint64_t latest_op; /* that used such a page */
    uint64_t bytes, added_ns;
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
    uint64_t empty_pages; /* with a device frame and no block */
    struct mark latest_mark, passed_mark;
    uint64_t moving_pages[SIDES]; /* by the side that they go to */
    uint64_t restricted_pages;    /* with a frame, and not writable */
    bool unresumed;               /* swap_resume has something to do */

    struct link large_blocks;
    struct large_block **granules; /* the block at each multiple of SWAP_MIN_BYTES */

    struct pattern pattern;
    uint64_t timed_op;
    struct trial trial;
    uint64_t streamed_bytes;
    bool foreground_only;
    uint64_t awaited_ns;    /* when the passed mark was seen to pass */
    uint64_t busy_until_ns; /* the device, with the program's work */
    uint64_t due_ns;        /* for the next exchange, when the above gets there */
    bool exchange_marked;   /* what is due is the rest of the exchange */
    uint64_t waste_bytes;   /* of device memory, as seen when it ran out */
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

static inline struct swap_link swap_link(const struct swap *swap)
{
    return swap->backend.link(swap->pool.user);
}

static inline uint64_t swap_now_ns(const struct swap *swap)
{
    return swap->backend.now_ns(swap->pool.user);
}

/* The end of the program's work so far. */
static inline struct mark swap_here(const struct swap *swap)
{
    return (struct mark){swap->pool.last_epoch, swap->pattern.op_count};
}

static inline bool pages_are_moving(const struct swap *swap)
{
    return swap->moving_pages[ON_DEVICE] + swap->moving_pages[ON_HOST] > 0;
}

static inline enum zone zone_at(const struct swap *swap, uint64_t addr)
{
    return addr - swap->addresses.addr < swap->addresses.bytes / ZONES ? ZONE_SMALL : ZONE_LARGE;
}

/* frames.c. "Drained" means that swap_settle has succeeded in this call into the pool. */

/* Of all the device frames that there are or could be. */
uint64_t swap_room_bytes(const struct swap *swap);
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

/* After a survey: begins to move the page to the other side. A writable page is unmapped, so the
 * work that may use it must have ended. */
bool move_begin(struct swap *swap, struct page *page, bool background);
/* Has the page made writable where it is, and cancels its move. */
void page_open(struct swap *swap, struct page *page);
/* Starts the copies to the side, up to `bytes` of them. */
void moves_send(struct swap *swap, enum side to, uint64_t bytes);
/* These three are false if the device can't be waited for. */
bool swap_mark(struct swap *swap);
/* Waits for the latest mark, and ends the moves before it. */
bool swap_await(struct swap *swap);
/* Both: drains, and ends every move. */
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
/* Brings every page's outlook up to date, given that the work before `ended` has ended. */
void swap_survey(struct swap *swap, struct mark ended);

/* demand.c: moves that the program waits for. Drained. */

/* Tries to have `wanted` device frames at hand, and returns how many are. */
uint64_t demand_frames(struct swap *swap, uint64_t wanted);

/* in_place.c: pages that are used on the host */

/* When a step has just been recorded. */
void in_place_choose(struct swap *swap);
void in_place_give_up(struct swap *swap);
/* The latest op names the page. True if it is to be left on the host. */
bool in_place_use(struct swap *swap, struct page *page);
/* Whether to time the latest op, and pass on how much longer it took than on the device. */
bool in_place_is_on_trial(const struct swap *swap);
void in_place_judge(struct swap *swap, uint64_t added_ns);

/* schedule.c: moves behind the program's work */

bool schedule_is_active(const struct swap *swap);
/* Drains, and ends the batch under way; false if it can't. Moves to the device may have begun. */
bool schedule_end_batch(struct swap *swap);
/* After that: begins the moves that the pattern calls for. */
void schedule_begin_batch(struct swap *swap);
/* Before a submission that needs no move: does both if it is time. */
void schedule_keep_pace(struct swap *swap);
/* After each submission. */
void schedule_count_work(struct swap *swap);
/* Drained: waits for pages to go out until `frames` are at hand or the schedule has no more to
 * send. False if the device is then no longer drained. */
bool schedule_make_room(struct swap *swap, uint64_t frames);
