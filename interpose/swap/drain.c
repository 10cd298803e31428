/* Drains the device: waits for all its work while new submissions are blocked. A kernel may itself
 * be waiting for the program, so the wait has a timeout. After one, pages stay where they are,
 * which is always correct. */
#include <sched.h>

#include "base/clock.h"
#include "base/log.h"
#include "interpose/core/state/capture.h"
#include "interpose/swap/memory.h"

/* A long queue isn't a hang, so the first timeouts only double the next one. Each later one is
 * followed by a pause, which bounds the share of time that they take. */
#define FIRST_TIMEOUT_NS (4 * NS_PER_S)
enum { DOUBLINGS = 2, PAUSE_PER_TIMEOUT = 10 };

atomic_uint submitting_threads;
atomic_bool has_restricted_pages;

/* cuMemSetAccess grants access by device, so to every context on it. */
static bool may_access(const struct context *other, const struct context *owner)
{
    return other->device == owner->device || context_reaches(other, owner) ||
           owner->swap->used_by_non_peers;
}

static uint64_t timeout_ns(const struct swap_memory *memory)
{
    return FIRST_TIMEOUT_NS << min_u64(memory->timeouts, DOUBLINGS);
}

static bool note_timeout(struct swap_memory *memory)
{
    if (memory->timeouts == 0)
        log_error("the device was still busy after %s, so swapping is paused and evicted memory "
                  "is accessed zero-copy; is a kernel waiting for the host?",
                  format_duration(FIRST_TIMEOUT_NS).text);
    if (memory->timeouts++ >= DOUBLINGS)
        memory->retry_ns = clock_now_ns() + PAUSE_PER_TIMEOUT * timeout_ns(memory);
    memory->timed_out = true;
    return false;
}

bool drain_begin(struct context *owner)
{
    struct swap_memory *memory = owner->swap;
    if (captures_are_open())
        return false;
    if (memory->timed_out)
        memory->timed_out = clock_now_ns() < memory->retry_ns ||
                            context_events_query(&memory->events) != CUDA_SUCCESS;
    if (memory->timed_out)
        return false;
    uint64_t deadline_ns = clock_now_ns() + timeout_ns(memory);
    while (atomic_load(&submitting_threads) > 0) {
        if (clock_now_ns() > deadline_ns)
            return note_timeout(memory);
        sched_yield();
    }
    CUresult status = context_events_record(&memory->events, owner, may_access);
    swap_explain_fault(status);
    return status == CUDA_SUCCESS;
}

bool drain_finish(struct context *owner)
{
    struct swap_memory *memory = owner->swap;
    if (captures_are_open() || memory->timed_out)
        return false;
    uint64_t deadline_ns = clock_now_ns() + timeout_ns(memory);
    CUresult status;
    while ((status = context_events_query(&memory->events)) == CUDA_ERROR_NOT_READY) {
        if (clock_now_ns() > deadline_ns)
            return note_timeout(memory);
        sched_yield();
    }
    swap_explain_fault(status);
    return status == CUDA_SUCCESS;
}

static void explain_once(const char *opening)
{
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    if (!has_restricted_pages || atomic_flag_test_and_set(&explained))
        return;
    bool reads_work = settings.swap_unseen == UNSEEN_READ;
    log_error("%s: a kernel faults if it %s memory that MEMPOOL_SWAP=auto has evicted, through an "
              "address that isn't among its parameters; try %s",
              opening, reads_work ? "writes" : "uses",
              reads_work ? "MEMPOOL_SWAP=spill" : "MEMPOOL_SWAP_UNSEEN=read");
}

void swap_explain_fault(CUresult status)
{
    if (status == CUDA_ERROR_ILLEGAL_ADDRESS)
        explain_once("swapping may have caused the illegal address");
}

void swap_explain_failure(void)
{
    explain_once("in case the program failed with an illegal address");
}
