/* The state and the internal functions of swap.h's pool, under its lock. Private to pool/swap/. */
#pragma once

#include "pool/arena/spans.h"
#include "pool/policy.h"
#include "pool/swap/pattern.h"
#include "pool/swap/swap.h"

/* A live block of SWAP_MIN_BYTES or more. */
struct large_block {
    struct link in_swap;
    struct range range;
    uint64_t alloc_op, used_op;
    uint64_t woke_op, period_ops; /* see anchor.c */
    uint32_t logical_id;
    unsigned escapes; /* of enum escape */
};

/* How the blocks in a page are used; swap_update_usage computes it. Times count ops (pattern.h). */
struct page_usage {
    uint64_t idle_ops;   /* until the next use if that is predicted, or else since the last */
    uint32_t next_use;   /* until the earliest predicted use */
    uint64_t start, end; /* of the live bytes */
    bool keep_resident;  /* never evicted */
    bool predicted;      /* we expect to see every use, and know when */
    bool recently_used;
    bool dormant; /* unused for a whole step, so it is evicted on demand before any other */
};

enum access { NO_ACCESS, READ_ONLY, READ_WRITE };

struct page {
    struct frame *frame;  /* NULL only if no block is in it */
    struct frame *target; /* during a move; unless it is cancelled, the page isn't writable */
    struct move move;
    enum access access;         /* how the page is mapped now */
    enum access wanted;         /* how the next swap_commit maps it */
    uint64_t unsubmitted_bytes; /* of the move, not yet submitted as a copy */
    bool copy_recorded;         /* the latest event was recorded after all of the copy */
    bool cancelled;             /* the page may have been written, so the copy is stale */
    bool touched;               /* is in the pool's list of that name */
    uint64_t sleeping_bytes;    /* if not 0, new blocks avoid the page; see zero_copy.c */
    bool zero_copy;             /* see page_is_zero_copy */
    uint64_t counted_until_op;  /* until this op, its bytes are counted for the step */
    uint64_t live_bytes;
    uint64_t epoch;          /* the latest of the frees in it; see struct pool */
    uint64_t locked_in_call; /* isn't evicted or released while this equals the pool's `call` */
    struct page_usage usage;
};

/* A point in the program's work, such as the one at which an event was recorded. */
struct work_point {
    uint64_t epoch; /* of the latest free before it */
    uint64_t op_count;
};

/* Measures what zero-copy access costs, in the first step that uses it. */
struct zero_copy_probe {
    uint64_t end_op;    /* 0 until that step begins */
    uint64_t latest_op; /* that used a zero-copy page */
    uint64_t bytes, added_ns;
};

/* The latest that anchor.c has chosen. */
struct anchor {
    const struct large_block *block; /* NULL once it is freed */
    uint64_t period_ops, chosen_op;
};

/* Small blocks often live long, so they have pages of their own. */
enum swap_zone { ZONE_SMALL, ZONE_LARGE, ZONES };

struct swap {
    struct pool pool;
    struct swap_backend backend;
    struct swap_config config;
    uint64_t call; /* counts the calls into the pool */

    struct range addresses; /* empty until the first block */
    struct spans zones[ZONES];
    uint64_t zone_tops[ZONES]; /* no page from this address on has ever had a frame */
    uint64_t live_bytes[ZONES];
    uint64_t asked_bytes;

    struct page *pages;
    struct page **touched; /* the pages that have ever had a frame, in any order */
    size_t touched_count;
    struct frame *spares[LOCATIONS];
    uint64_t spare_count[LOCATIONS], frame_count[LOCATIONS];
    uint64_t empty_pages; /* with a device frame and no block */
    struct work_point recorded, completed;
    uint64_t moving_pages[LOCATIONS]; /* by destination */
    uint64_t restricted_pages;        /* with a frame, and not writable */
    bool needs_commit;                /* swap_commit has something to do */

    struct link large_blocks;
    struct large_block **granules; /* the block at each multiple of SWAP_MIN_BYTES */

    struct pattern pattern;
    struct anchor anchor;
    uint32_t old_blocks; /* that were live when profiling began */
    uint64_t timed_op;
    struct zero_copy_probe probe;
    uint64_t zero_copy_bytes;
    bool on_demand_only;
    uint64_t wait_ended_ns;    /* when the latest wait for an event returned */
    uint64_t busy_until_ns;    /* when the device should finish the program's work so far */
    uint64_t due_ns;           /* the batch ends when `busy_until_ns` reaches this */
    bool batch_end_recorded;   /* and only the wait for it is left to do */
    uint64_t fragmented_bytes; /* in device frames; an estimate, raised when they run out */
    uint64_t fragmented_op;    /* when that last changed */
};

#define FOR_EACH_PAGE(name, swap)                      \
    for (struct page **at_ = (swap)->touched, *(name); \
         at_ < (swap)->touched + (swap)->touched_count && ((name) = *at_); at_++)

#define FOR_PAGES_IN(name, swap, range)                              \
    for (struct page * (name) = page_at(swap, (range).addr),         \
                       *last_ = page_at(swap, range_end(range) - 1); \
         (name) <= last_; (name)++)

static inline struct page *page_at(const struct swap *swap, uint64_t addr)
{
    return &swap->pages[(addr - swap->addresses.addr) >> floor_log2(swap->config.page_bytes)];
}

static inline uint64_t page_addr(const struct swap *swap, const struct page *page)
{
    return swap->addresses.addr + (uint64_t)(page - swap->pages) * swap->config.page_bytes;
}

/* The part of `range` that lies in the page. */
static inline struct range page_part(const struct swap *swap, const struct page *page,
                                     struct range range)
{
    uint64_t addr = page_addr(swap, page), start = max_u64(addr, range.addr);
    return (struct range){start, min_u64(addr + swap->config.page_bytes, range_end(range)) - start};
}

static inline bool page_is_on(const struct page *page, enum location location)
{
    return page->frame && page->frame->location == location;
}

/* Whether it stays on the host for as long as the step repeats. Other blocks must leave first. */
static inline bool page_is_zero_copy(const struct page *page)
{
    return page->zero_copy && page->live_bytes == page->sleeping_bytes;
}

/* Kernel parameters are full of words that pass for an address just above a multiple of 4 GiB: a
 * small integer, followed by another or by the upper half of a stale pointer. A block there would
 * seem to be in constant use, so those pages stay empty where they can. That costs no memory. */
#define DECOY_SPACING_BYTES (4 * GIB)
#define DECOY_BYTES (64 * MIB)

static inline bool page_is_decoy(const struct swap *swap, const struct page *page)
{
    return page_addr(swap, page) % DECOY_SPACING_BYTES < DECOY_BYTES;
}

static inline bool page_is_locked(const struct swap *swap, const struct page *page)
{
    return page->locked_in_call == swap->call;
}

static inline struct swap_link swap_link(const struct swap *swap)
{
    return swap->backend.link(swap->pool.user);
}

static inline uint64_t swap_now_ns(const struct swap *swap)
{
    return swap->backend.now_ns(swap->pool.user);
}

static inline bool is_long_lived(const struct large_block *block)
{
    return block->logical_id >= FIRST_LONG_LIVED_ID && block->logical_id != NO_LOGICAL_ID;
}

/* Whether it is idle for nearly all of each step, as an optimizer's state is. See anchor.c. */
static inline bool wakes_once_a_step(const struct swap *swap, const struct large_block *block)
{
    return is_long_lived(block) && periods_are_close(block->period_ops, swap->pattern.length);
}

/* The end of the program's work so far. */
static inline struct work_point swap_current_point(const struct swap *swap)
{
    return (struct work_point){swap->pool.last_epoch, swap->pattern.op_count};
}

static inline bool pages_are_moving(const struct swap *swap)
{
    return swap->moving_pages[ON_DEVICE] + swap->moving_pages[ON_HOST] > 0;
}

static inline enum swap_zone zone_at(const struct swap *swap, uint64_t addr)
{
    return addr - swap->addresses.addr < swap->addresses.bytes / ZONES ? ZONE_SMALL : ZONE_LARGE;
}

/* frames.c. "Drained" means that swap_drain has succeeded in this call into the pool. */

/* Of the device frames that exist or could be created. */
uint64_t swap_capacity_bytes(const struct swap *swap);
/* Device frames that are spare or could be created; exact only if below `wanted`. */
uint64_t frames_available(const struct swap *swap, uint64_t wanted);
/* Maps a frame to a page that has none: a device frame if there is one, else a host frame. */
bool page_populate(struct swap *swap, struct page *page);
/* Unmaps empty pages that no queued work can access, until `wanted` device frames are available.
 * Returns how many are. */
uint64_t frames_reclaim(struct swap *swap, uint64_t wanted);
/* Returns the bytes released. */
uint64_t frames_destroy_spares(struct swap *swap, enum location location);
void frames_destroy_all(struct swap *swap);
void page_add_live(struct swap *swap, struct page *page, int64_t bytes);

/* Maps the spare device frames to the pages that the next blocks are likely to get. */
void frames_populate_ahead(struct swap *swap);
/* A spare or a new frame; NULL if that location is full. */
struct frame *frame_take(struct swap *swap, enum location location);
void frame_put_spare(struct swap *swap, struct frame *frame);
void page_set_frame(struct swap *swap, struct page *page, struct frame *frame);
bool page_unmap(struct swap *swap, struct page *page);
bool page_release_if_empty(struct swap *swap, struct page *page, enum location location);

/* moves.c. A call into the pool that has used any of these ends with swap_commit. */

/* Begins to evict or fetch the page; its `usage` must be up to date. A writable page is unmapped,
 * so all work that may use it must have finished. */
bool move_begin(struct swap *swap, struct page *page, bool background);
/* Cancels the page's move, and has swap_commit make it writable where it is. */
void page_make_writable(struct swap *swap, struct page *page);
/* Submits up to `bytes` of the pending copies to `to`. */
void moves_submit(struct swap *swap, enum location to, uint64_t bytes);
/* These three return false if the device can't be synchronised. */
bool swap_record_event(struct swap *swap);
/* Waits for the latest event, and completes the moves that it covers. */
bool swap_wait_event(struct swap *swap);
/* Both: the device is then idle, and every move complete. */
bool swap_drain(struct swap *swap);
/* Submits the pending copies and applies the pending mappings, before the program's next work. */
void swap_commit(struct swap *swap);

/* placement.c */

struct spot {
    struct span *span; /* NULL if there is no room */
    struct range range;
};

/* Where a block needs the fewest new frames. Free space on the host counts only with `on_host`. */
struct spot swap_place(const struct swap *swap, enum swap_zone zone, uint64_t bytes, bool on_host);

/* blocks.c */

struct large_block *large_block_at(const struct swap *swap, uint64_t addr);
void large_block_add(struct swap *swap, struct large_block *block, struct range range);
void large_block_remove(struct swap *swap, uint64_t addr);
/* Passes an op to the pattern, and acts on a change of its phase. */
void swap_advance(struct swap *swap, const struct submission *op);
/* Recomputes every page's `usage`, given that the work before `completed` has finished. */
void swap_update_usage(struct swap *swap, struct work_point completed);

/* anchor.c */

/* Call before the block's `used_op` is updated. True if profiling begins with the latest op. */
bool anchor_note_use(struct swap *swap, struct large_block *block);

/* demand.c: moves that the program waits for */

/* Drained. Evicts pages until `wanted` device frames are available, and returns how many are. */
uint64_t demand_frames(struct swap *swap, uint64_t wanted);

/* zero_copy.c: pages that stay on the host */

/* Call when a step has just been profiled. Starts a new probe. */
void zero_copy_choose(struct swap *swap);
void zero_copy_reset(struct swap *swap);
/* Notes that the latest op references the page. True if the page is to stay on the host. */
bool zero_copy_note_use(struct swap *swap, struct page *page);
/* Whether to time the latest op, and report how much slower it was than with resident pages. */
bool zero_copy_is_probing(const struct swap *swap);
void zero_copy_note_slowdown(struct swap *swap, uint64_t added_ns);

/* schedule.c: evictions and prefetches in the background */

bool schedule_is_active(const struct swap *swap);
/* Drains and completes the current batch; false if it can't. May begin prefetches. */
bool schedule_end_batch(struct swap *swap);
/* After that: begins the moves that the forecast calls for. */
void schedule_begin_batch(struct swap *swap);
/* Before a submission that needs no move: does both if the batch is due. */
void schedule_poll(struct swap *swap);
/* Adds the latest submission's predicted time to `busy_until_ns`. */
void schedule_count_work(struct swap *swap);
/* Drained. Runs batches of evictions until `frames` are available or the forecast has no more.
 * False if the device is then no longer drained. */
bool schedule_make_room(struct swap *swap, uint64_t frames);
