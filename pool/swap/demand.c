/* Prepares each submission, and does demand paging: the evictions and fetches that the schedule
 * didn't make in time. The program waits from the start of such a move to its end. */
#include "pool/swap/position.h"
#include "pool/swap/state.h"

/* Work that references more than this many eighths of the device's frames runs zero-copy: a fetch
 * would evict everything else, and it may access only a little of its blocks. */
enum { MAX_EIGHTHS_FETCHED = 7 };

static bool could_fit(const struct swap *swap, uint64_t pages)
{
    return pages <= (swap->frame_count[ON_DEVICE] + frames_available(swap, UINT64_MAX) -
                     swap->spare_count[ON_DEVICE]) *
                        MAX_EIGHTHS_FETCHED / 8;
}

static struct page *idlest_page(const struct swap *swap)
{
    struct page *idlest = NULL;
    FOR_EACH_PAGE (page, swap) {
        if (page_is_on(page, ON_DEVICE) && page->live_bytes > 0 && !page->target &&
            !page->usage.keep_resident && !page_is_locked(swap, page) &&
            (!idlest || page->usage.idle_ops > idlest->usage.idle_ops))
            idlest = page;
    }
    return idlest;
}

static void make_all_writable(struct swap *swap)
{
    FOR_EACH_PAGE (page, swap)
        page_make_writable(swap, page);
}

/* A drain can fail even now, and no page may then be left unmapped. */
static void finish_moves(struct swap *swap)
{
    if (pages_are_moving(swap) && !swap_drain(swap))
        make_all_writable(swap);
}

uint64_t demand_frames(struct swap *swap, uint64_t wanted)
{
    uint64_t available = frames_reclaim(swap, wanted);
    if (available >= wanted || swap->pool.options.swap != SWAP_AUTO || !could_fit(swap, wanted))
        return available;
    swap_update_usage(swap, swap->completed);
    for (struct page *page; available < wanted && (page = idlest_page(swap)); available++)
        if (!move_begin(swap, page, false))
            break;
    finish_moves(swap);
    return frames_available(swap, wanted);
}

/* Pages of small blocks are on the host only if the device was full when they were allocated. */
static bool needs_fetch(const struct swap *swap, const struct page *page)
{
    return page_is_on(page, ON_HOST) && page->live_bytes > 0 &&
           (page_is_locked(swap, page) || zone_at(swap, page_addr(swap, page)) == ZONE_SMALL);
}

/* Drained. */
static void fetch_missing(struct swap *swap)
{
    uint64_t missing = 0;
    FOR_EACH_PAGE (page, swap)
        missing += needs_fetch(swap, page);
    if (missing == 0 || demand_frames(swap, missing) == 0 || pages_are_moving(swap))
        return;
    swap_update_usage(swap, swap->completed);
    FOR_EACH_PAGE (page, swap)
        if (needs_fetch(swap, page) && !move_begin(swap, page, false))
            break;
    finish_moves(swap);
}

/* Kernel parameters have padding and unused fields with stale addresses in them. So in a steady
 * step an unpredicted reference fetches nothing, nor in any step does a suspect one. If it is real,
 * the access is zero-copy. */
static bool is_expected(const struct swap *swap, const struct large_block *block)
{
    const struct pattern *pattern = &swap->pattern;
    bool is_suspect = pattern->phase == PHASE_PREDICTING && wakes_once_a_step(swap, block) &&
                      pattern_seldom_uses_long_lived(pattern, pattern_past(pattern, 0)->signature);
    if (!is_suspect && !pattern_is_steady(pattern))
        return true;
    uint32_t next_use = pattern_next_use(&swap->pattern, block->logical_id);
    return next_use == 0 || next_use == NEVER;
}

struct needs {
    uint64_t pages, to_fetch;
    bool restricted; /* a referenced page isn't writable */
};

static void note_use(struct swap *swap, struct large_block *block, struct needs *needs)
{
    struct pattern *pattern = &swap->pattern;
    if (block->used_op == pattern->op_count)
        return;
    block->used_op = pattern->op_count;
    if (pattern->phase == PHASE_PROFILING)
        pattern_note_use(pattern, block->logical_id);
    bool expected = is_expected(swap, block);
    FOR_PAGES_IN (page, swap, block->range) {
        needs->restricted |= page->access != READ_WRITE;
        if (page_is_on(page, ON_DEVICE))
            page_make_writable(swap, page);
        if (expected && !page_is_locked(swap, page) && !zero_copy_note_use(swap, page)) {
            page->locked_in_call = swap->call;
            needs->pages++;
            needs->to_fetch += page_is_on(page, ON_HOST);
        }
    }
}

/* We can't tell reads from writes, so every referenced block must be writable. */
static void make_referenced_writable(struct swap *swap, const struct submission *submission)
{
    for (size_t i = 0; i < submission->count; i++) {
        const struct large_block *block = large_block_at(swap, submission->addrs[i]);
        if (block)
            FOR_PAGES_IN (page, swap, block->range)
                page_make_writable(swap, page);
    }
}

/* Runs batches for as long as they prefetch missing pages. False if some are still on the host. */
static bool wait_for_schedule(struct swap *swap, uint64_t pages)
{
    for (uint64_t batches = 0; batches <= pages && schedule_end_batch(swap); batches++) {
        schedule_begin_batch(swap);
        bool missing = false, coming = false;
        FOR_EACH_PAGE (page, swap) {
            missing |= needs_fetch(swap, page);
            coming |= needs_fetch(swap, page) && page->target && !page->cancelled;
        }
        if (!coming)
            return !missing;
        swap_commit(swap);
    }
    return false;
}

static void submit_scheduled(struct swap *swap, const struct submission *submission,
                             const struct needs *needs)
{
    if (needs->to_fetch == 0 && !needs->restricted) {
        schedule_poll(swap);
    } else if (!wait_for_schedule(swap, needs->to_fetch) && needs->to_fetch > 0 &&
               swap_drain(swap)) {
        fetch_missing(swap);
        schedule_begin_batch(swap);
    }
    if (swap->needs_commit || needs->restricted || needs->to_fetch > 0)
        make_referenced_writable(swap, submission);
}

static void submit_on_demand(struct swap *swap, bool fetch)
{
    swap->batch_end_recorded = false; /* or pages would be unmapped under this work */
    if (!fetch && swap->restricted_pages == 0)
        return;
    if (swap_drain(swap) && fetch)
        fetch_missing(swap);
    make_all_writable(swap);
}

bool swap_submit(struct pool *pool, const struct submission *submission)
{
    struct swap *swap = (struct swap *)pool;
    swap->call++;
    bool is_nccl = submission->signature == SWAP_SIGNATURE_NCCL;
    for (size_t i = 0; is_nccl && i < submission->count; i++)
        swap_note_escape(pool, submission->addrs[i], ESCAPED_TO_MEMORY);
    swap_advance(swap, submission);
    struct needs needs = {0};
    bool names_block = false;
    for (size_t i = 0; i < submission->count; i++) {
        struct large_block *block = large_block_at(swap, submission->addrs[i]);
        if (block)
            note_use(swap, block, &needs);
        names_block |= block != NULL;
    }
    if (needs.to_fetch > 0 && !could_fit(swap, needs.pages))
        needs.to_fetch = 0;
    /* A kernel that is new and names no block is likely to load its addresses from memory. */
    bool scheduled =
        schedule_is_active(swap) && !submission->opaque &&
        (names_block || is_nccl || pattern_has_signature(&swap->pattern, submission->signature));
    if (scheduled)
        submit_scheduled(swap, submission, &needs);
    else
        submit_on_demand(swap, needs.to_fetch > 0);
    bool timed = !is_nccl && (swap->pattern.phase == PHASE_PROFILING ||
                              (zero_copy_is_probing(swap) && swap_drain(swap)));
    swap_commit(swap);
    if (scheduled)
        schedule_count_work(swap);
    swap->timed_op = timed ? swap->pattern.op_count : 0;
    return timed;
}

void swap_note_duration(struct pool *pool, uint64_t device_ns)
{
    struct swap *swap = (struct swap *)pool;
    struct pattern *pattern = &swap->pattern;
    if (swap->timed_op != pattern->op_count || pattern->phase == PHASE_SEARCHING)
        return;
    pattern->timed = true;
    uint64_t *recorded_ns = &pattern->ops[pattern->position].device_ns;
    if (pattern->phase == PHASE_PROFILING)
        *recorded_ns = device_ns;
    else
        zero_copy_note_slowdown(swap, minus_or_zero(device_ns, *recorded_ns));
}

void swap_reclaim(struct pool *pool, uint64_t bytes)
{
    struct swap *swap = (struct swap *)pool;
    uint64_t page_bytes = swap->config.page_bytes, pages = round_up(bytes, page_bytes) / page_bytes;
    swap->call++;
    if (swap->spare_count[ON_DEVICE] < pages && swap->touched_count > 0 && swap_drain(swap))
        demand_frames(swap, pages + swap->backend.available_bytes(pool->user) / page_bytes);
    swap_commit(swap);
    frames_destroy_spares(swap, ON_DEVICE);
}

bool swap_disable_background(struct pool *pool)
{
    struct swap *swap = (struct swap *)pool;
    bool was_enabled = !swap->on_demand_only;
    swap->on_demand_only = true;
    return was_enabled;
}
