/* Submissions, and the moves that one has to wait for because no schedule saw to them. The program
 * is held back from the start of such a move to its end. */
#include "pool/swap/state.h"

/* A request for more than this many eighths of the device's frames is served in place: moving it
 * would push out all else, and it may use only a little of its blocks. */
enum { MOST_EIGHTHS_MOVED = 7 };

static bool could_fit(const struct swap *swap, uint64_t pages)
{
    return pages <= (swap->frame_count[ON_DEVICE] + frames_at_hand(swap, UINT64_MAX) -
                     swap->spare_count[ON_DEVICE]) *
                        MOST_EIGHTHS_MOVED / 8;
}

static struct page *idlest_page(const struct swap *swap)
{
    struct page *idlest = NULL;
    FOR_EACH_PAGE (page, swap) {
        if (page_is_on(page, ON_DEVICE) && page->live_bytes > 0 && !page->target &&
            !page->outlook.pinned && !page_is_held(swap, page) &&
            (!idlest || page->outlook.idle_ops > idlest->outlook.idle_ops))
            idlest = page;
    }
    return idlest;
}

static void begin_evictions(struct swap *swap, uint64_t count)
{
    for (struct page *page; count > 0 && (page = idlest_page(swap)); count--)
        if (!move_begin(swap, page, false))
            return;
}

static void open_all(struct swap *swap)
{
    FOR_EACH_PAGE (page, swap)
        page_open(swap, page);
}

/* A drain can fail even now, and no page may then be left unmapped. */
static void finish_moves(struct swap *swap)
{
    if (pages_are_moving(swap) && !swap_settle(swap))
        open_all(swap);
}

uint64_t demand_frames(struct swap *swap, uint64_t wanted)
{
    uint64_t at_hand = frames_gather(swap, wanted);
    if (at_hand >= wanted || swap->pool.options.swap != SWAP_AUTO || !could_fit(swap, wanted))
        return at_hand;
    swap_survey(swap, swap->passed_mark);
    begin_evictions(swap, wanted - at_hand);
    finish_moves(swap);
    return frames_at_hand(swap, wanted);
}

/* Small blocks are on the host only because nothing could make way for them at the time. */
static bool is_missed(const struct swap *swap, const struct page *page)
{
    return page_is_on(page, ON_HOST) && page->live_bytes > 0 &&
           (page_is_held(swap, page) || zone_at(swap, page_addr(swap, page)) == ZONE_SMALL);
}

/* Drained. */
static void fetch_missed(struct swap *swap)
{
    uint64_t missed = 0;
    FOR_EACH_PAGE (page, swap)
        missed += is_missed(swap, page);
    if (missed == 0 || demand_frames(swap, missed) == 0 || pages_are_moving(swap))
        return;
    swap_survey(swap, swap->passed_mark);
    FOR_EACH_PAGE (page, swap)
        if (is_missed(swap, page) && !move_begin(swap, page, false))
            break;
    finish_moves(swap);
}

/* Parameters have padding and unused slots with old addresses in them. So in a steady step, a block
 * that turns up out of turn isn't fetched; if it is really used, it is used in place. */
static bool is_believed(const struct swap *swap, const struct large_block *block)
{
    if (!pattern_is_steady(&swap->pattern))
        return true;
    uint32_t distance = pattern_distance(&swap->pattern, block->role);
    return distance == 0 || distance == NEVER;
}

struct needs {
    uint64_t pages, to_fetch;
    bool restricted; /* a page that it names isn't writable */
};

static void note_use(struct swap *swap, struct large_block *block, struct needs *needs)
{
    struct pattern *pattern = &swap->pattern;
    if (block->used_op == pattern->op_count)
        return;
    block->used_op = pattern->op_count;
    if (pattern->phase == PHASE_RECORDING)
        pattern_note_use(pattern, block->role);
    bool believed = is_believed(swap, block);
    FOR_PAGES_IN (page, swap, block->range) {
        needs->restricted |= page->access != READ_WRITE;
        if (page_is_on(page, ON_DEVICE))
            page_open(swap, page);
        if (believed && !page_is_held(swap, page) && !in_place_use(swap, page)) {
            page->held_at = swap->call;
            needs->pages++;
            needs->to_fetch += page_is_on(page, ON_HOST);
        }
    }
}

/* Nothing tells a read from a write, so whatever is named must be writable. */
static void open_named(struct swap *swap, const struct submission *submission)
{
    for (size_t i = 0; i < submission->count; i++) {
        const struct large_block *block = large_block_at(swap, submission->addrs[i]);
        if (block)
            FOR_PAGES_IN (page, swap, block->range)
                page_open(swap, page);
    }
}

/* Exchanges batches for as long as they bring what is named. False if some is still away. */
static bool wait_for_schedule(struct swap *swap, uint64_t pages)
{
    for (uint64_t exchanges = 0; exchanges <= pages && schedule_end_batch(swap); exchanges++) {
        schedule_begin_batch(swap);
        bool missed = false, coming = false;
        FOR_EACH_PAGE (page, swap) {
            missed |= is_missed(swap, page);
            coming |= is_missed(swap, page) && page->target && !page->cancelled;
        }
        if (!coming)
            return !missed;
        swap_resume(swap);
    }
    return false;
}

static void submit_foreseen(struct swap *swap, const struct submission *submission,
                            const struct needs *needs)
{
    if (needs->to_fetch == 0 && !needs->restricted) {
        schedule_keep_pace(swap);
    } else if (!wait_for_schedule(swap, needs->to_fetch) && needs->to_fetch > 0 &&
               swap_settle(swap)) {
        fetch_missed(swap);
        schedule_begin_batch(swap);
    }
    if (swap->unresumed || needs->restricted || needs->to_fetch > 0)
        open_named(swap, submission);
}

static void submit_unforeseen(struct swap *swap, bool fetch)
{
    swap->exchange_marked = false; /* or pages would be unmapped under this work */
    if (!fetch && swap->restricted_pages == 0)
        return;
    if (swap_settle(swap) && fetch)
        fetch_missed(swap);
    open_all(swap);
}

bool swap_submit(struct pool *pool, const struct submission *submission)
{
    struct swap *swap = (struct swap *)pool;
    swap->call++;
    swap_advance(swap, submission->signature, submission->host_ns);
    struct needs needs = {0};
    for (size_t i = 0; i < submission->count; i++) {
        struct large_block *block = large_block_at(swap, submission->addrs[i]);
        if (block)
            note_use(swap, block, &needs);
    }
    if (needs.to_fetch > 0 && !could_fit(swap, needs.pages))
        needs.to_fetch = 0;
    bool scheduled = schedule_is_active(swap) && !submission->opaque;
    if (scheduled)
        submit_foreseen(swap, submission, &needs);
    else
        submit_unforeseen(swap, needs.to_fetch > 0);
    bool timed =
        swap->pattern.phase == PHASE_RECORDING || (in_place_is_on_trial(swap) && swap_settle(swap));
    swap_resume(swap);
    if (scheduled)
        schedule_count_work(swap);
    swap->timed_op = timed ? swap->pattern.op_count : 0;
    return timed;
}

void swap_timed(struct pool *pool, uint64_t device_ns)
{
    struct swap *swap = (struct swap *)pool;
    struct pattern *pattern = &swap->pattern;
    if (swap->timed_op != pattern->op_count || pattern->phase == PHASE_SEARCHING)
        return;
    pattern->timed = true;
    uint64_t *recorded_ns = &pattern->ops[pattern->position].device_ns;
    if (pattern->phase == PHASE_RECORDING)
        *recorded_ns = device_ns;
    else
        in_place_judge(swap, minus_or_zero(device_ns, *recorded_ns));
}

void swap_shed(struct pool *pool, uint64_t bytes)
{
    struct swap *swap = (struct swap *)pool;
    uint64_t page_bytes = swap->shape.page_bytes, pages = round_up(bytes, page_bytes) / page_bytes;
    swap->call++;
    if (swap->spare_count[ON_DEVICE] < pages && swap->listed_count > 0 && swap_settle(swap))
        demand_frames(swap, pages + swap->backend.device_room(pool->user) / page_bytes);
    swap_resume(swap);
    frames_destroy_spares(swap, ON_DEVICE);
}

void swap_stay_in_foreground(struct pool *pool)
{
    ((struct swap *)pool)->foreground_only = true;
}
