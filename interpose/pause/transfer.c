#include "interpose/pause/transfer.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "base/thread.h"
#include "base/units.h"
#include "interpose/process/host_memory.h"

/* One core's memcpy is several times slower than the link. Each thread has two buffers, so that it
 * fills one while the other is in flight. */
enum { MOST_THREADS = 8, BUFFERS = 2 };
#define SLICE_BYTES (4 * MIB)

/* Other ranks may be filling the host at the same time. */
#define CHECK_HOST_EVERY_BYTES (256 * MIB)

struct job {
    CUcontext context;
    enum direction direction;
    char *staging; /* NULL if none could be pinned: the driver then stages each slice */
    _Atomic CUresult status;
    atomic_uint started, running;

    pthread_mutex_t lock; /* for the rest */
    const struct host_copy *next, *end;
    uint64_t offset, unchecked_bytes;
};

static struct eventcount thread_ended; /* not in the job, which its last thread outlives */

static bool succeeds(struct job *job, CUresult status)
{
    if (status != CUDA_SUCCESS)
        atomic_compare_exchange_strong(&job->status, &(CUresult){CUDA_SUCCESS}, status);
    return status == CUDA_SUCCESS;
}

/* Of 0 bytes if none is left, or a thread has failed. */
static struct host_copy take_slice(struct job *job)
{
    struct host_copy slice = {0};
    pthread_mutex_lock(&job->lock);
    if (job->next < job->end && job->status == CUDA_SUCCESS) {
        const struct host_copy *copy = job->next;
        slice = (struct host_copy){copy->addr + job->offset,
                                   min_u64(SLICE_BYTES, copy->bytes - job->offset),
                                   copy->host + job->offset};
        job->offset = (job->offset + slice.bytes) % copy->bytes;
        job->next += job->offset == 0;
    }
    job->unchecked_bytes = (job->unchecked_bytes + slice.bytes) % CHECK_HOST_EVERY_BYTES;
    bool checks = job->direction == TO_HOST && job->unchecked_bytes < slice.bytes;
    pthread_mutex_unlock(&job->lock);
    if (checks && host_memory().spare_bytes == 0)
        succeeds(job, TRANSFER_HOST_FULL);
    return slice;
}

struct lane {
    char *buffer;
    CUstream stream;
    struct host_copy slice; /* in flight */
};

static void start_slice(struct job *job, struct lane *lane)
{
    struct host_copy slice = lane->slice = take_slice(job);
    if (slice.bytes == 0)
        return;
    char *near = lane->buffer ? lane->buffer : slice.host;
    if (job->direction == TO_DEVICE && lane->buffer)
        memcpy(near, slice.host, slice.bytes);
    succeeds(job, job->direction == TO_HOST
                      ? driver.cuMemcpyDtoHAsync_v2(near, slice.addr, slice.bytes, lane->stream)
                      : driver.cuMemcpyHtoDAsync_v2(slice.addr, near, slice.bytes, lane->stream));
}

static void finish_slice(struct job *job, const struct lane *lane)
{
    if (lane->slice.bytes > 0 && succeeds(job, driver.cuStreamSynchronize(lane->stream)) &&
        job->direction == TO_HOST && lane->buffer)
        memcpy(lane->slice.host, lane->buffer, lane->slice.bytes);
}

static void copy_slices(struct job *job)
{
    struct lane lanes[BUFFERS] = {0};
    size_t first = job->started++ * BUFFERS;
    for (size_t i = 0; i < BUFFERS; i++) {
        lanes[i].buffer = job->staging ? job->staging + (first + i) * SLICE_BYTES : NULL;
        if (driver.cuStreamCreate(&lanes[i].stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
            lanes[i].stream = CU_STREAM_LEGACY; /* a full GPU has no room for another */
    }

    for (bool in_flight = true; in_flight;) {
        in_flight = false;
        for (struct lane *lane = lanes; lane < lanes + BUFFERS; lane++) {
            finish_slice(job, lane);
            start_slice(job, lane);
            in_flight |= lane->slice.bytes > 0;
        }
    }
    for (size_t i = 0; i < BUFFERS; i++)
        if (lanes[i].stream != CU_STREAM_LEGACY)
            driver.cuStreamDestroy_v2(lanes[i].stream);
}

static void help(void *argument)
{
    struct job *job = argument;
    if (driver.cuCtxPushCurrent_v2(job->context) == CUDA_SUCCESS) {
        driver_relax();
        copy_slices(job);
        driver_pop_context();
    }
    job->running--;
    eventcount_signal(&thread_ended);
}

static unsigned thread_count(uint64_t bytes)
{
    cpu_set_t allowed;
    unsigned cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : MOST_THREADS;
    return min_u64(min_u64(cores, MOST_THREADS), bytes / (BUFFERS * SLICE_BYTES) + 1);
}

CUresult transfer(const struct host_copy *copies, size_t count, enum direction direction)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += copies[i].bytes;
    unsigned threads = thread_count(bytes);
    struct job job = {.context = driver_current(),
                      .direction = direction,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .next = copies,
                      .end = copies + count};
    if (!job.context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (driver.cuMemHostAlloc((void **)&job.staging, SLICE_BYTES * BUFFERS * threads, 0))
        job.staging = NULL;

    for (unsigned i = 1; i < threads; i++) {
        job.running++;
        job.running -= thread_start(help, &job, "mempool-copy") != 0;
    }
    copy_slices(&job);
    for (uint32_t seen; seen = eventcount_read(&thread_ended), job.running > 0;)
        eventcount_wait(&thread_ended, seen, EVENTCOUNT_FOREVER);
    if (job.staging)
        driver.cuMemFreeHost(job.staging);
    return job.status;
}
