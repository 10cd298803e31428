#include "trace/record/recorder.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "trace/file/path.h"
#include "trace/record/exit_report.h"
#include "trace/record/fast_put.h"
#include "trace/record/identity/identity.h"
#include "trace/record/profiler/cupti.h"
#include "trace/record/profiler/nvtx.h"
#include "trace/record/writer.h"

struct ring *_Atomic recorder_ring;
struct writer *_Atomic recorder_writer; /* both NULL while the trace is off */
static bool started;
static uint64_t start_ns;

/* Set by mempool_start and mempool_stop. It overrides MEMPOOL_START, in a forked child too. */
static _Atomic enum { NOT_REQUESTED, REQUESTED_PAUSE, REQUESTED_RESUME } requested_state;

THREAD_LOCAL uint32_t recorder_fast_tid;
static THREAD_LOCAL uint32_t known_tid;
static THREAD_LOCAL bool has_finished;

NOINLINE void recorder_put_slowly(const struct event *event)
{
    if (nvtx_is_on)
        nvtx_observe(event);
    if (!recorder_writer)
        return;
    if (!known_tid)
        known_tid = (uint32_t)syscall(SYS_gettid);
    ring_put(recorder_ring, event, known_tid);
    if (has_finished)
        recorder_flush();
    else if (!nvtx_is_on)
        recorder_fast_tid = known_tid;
}

void recorder_put(const struct event *event)
{
    recorder_put_inline(event);
}

/* NULL, or what went wrong. */
static const char *start_trace(const struct options *options)
{
    static const char no_resources[] = "the host has no memory or thread to spare";
    if (!identity_record(&process_catalog, options))
        return no_resources;
    start_ns = clock_now_ns();

    const struct process_info *process = process_catalog.process;
    struct path_fields fields = {process->host, process->pid,
                                 process->rank < 0 ? 0 : process->rank};
    char path[PATH_MAX];
    if (!path_expand(options->trace, &fields, path))
        return "its path is too long";

    struct options effective = *options;
    if (requested_state != NOT_REQUESTED)
        effective.start = requested_state == REQUESTED_PAUSE ? START_PAUSED : START_ON;
    recorder_ring = ring_create();
    recorder_writer =
        recorder_ring ? writer_start(recorder_ring, &effective, path, start_ns) : NULL;
    return recorder_writer ? NULL : no_resources;
}

void recorder_start(const struct options *options)
{
    if (started || !options->trace)
        return;
    started = true;
    int saved = errno;
    const char *failure = start_trace(options);
    if (failure)
        log_error("can't start the trace: %s; the run goes on without it", failure);
    else if (options->audit == SWITCH_ON)
        cupti_start(recorder_put);
    errno = saved;
}

void recorder_define_device(int device, const char *uuid, const char *name, uint64_t total_bytes)
{
    int saved = errno;
    catalog_set_device(&process_catalog, device, &(struct device_info){uuid, name, total_bytes});
    errno = saved;
}

/* A vfork child shares the parent's memory, and must leave its recorder alone. */
static bool has_writer(void)
{
    return recorder_writer && recorder_ring->pid == getpid();
}

static bool request_of_writer(enum writer_command request)
{
    return has_writer() && writer_request(recorder_writer, request);
}

void recorder_flush(void)
{
    request_of_writer(COMMAND_FLUSH);
}

int recorder_refresh(uint64_t unix_ns, uint64_t *ticket)
{
    if (!has_writer() || process_catalog.process->unix_ns != unix_ns)
        return ESRCH;
    return writer_refresh(recorder_writer, ticket) ? 0 : EINPROGRESS;
}

bool recorder_locate(char *path, uint64_t *now_ns)
{
    *now_ns = has_writer() ? clock_now_ns() - start_ns : 0;
    return path && request_of_writer(COMMAND_FLUSH) && writer_copy_path(recorder_writer, path);
}

void recorder_pause(void)
{
    requested_state = REQUESTED_PAUSE;
    request_of_writer(COMMAND_PAUSE);
}

void recorder_resume(void)
{
    requested_state = REQUESTED_RESUME;
    request_of_writer(COMMAND_RESUME);
}

bool recorder_totals(int device, enum memory_kind memory, struct totals *totals)
{
    *totals = (struct totals){0};
    if (!request_of_writer(COMMAND_TOTALS))
        return false;
    *totals = writer_totals(recorder_writer, device, memory);
    return true;
}

uint64_t recorder_tensor_bytes(void)
{
    struct totals totals;
    recorder_totals(ALL_DEVICES, MEMORY_DEVICE, &totals);
    return totals.bytes[LEVEL_TENSOR];
}

bool recorder_figures(int device, struct live_figures **out)
{
    bool is_on = has_writer();
    *out = is_on ? writer_figures(recorder_writer, device) : NULL;
    return is_on;
}

void recorder_add_holders(struct holders *holders)
{
    if (!has_writer())
        return;
    holders->t_ns = clock_now_ns() - start_ns;
    if (!holders->live_bytes)
        holders->live_bytes = recorder_tensor_bytes();
    catalog_add_holders(&process_catalog, holders);
    recorder_flush();
}

void recorder_begin_exit(void)
{
    if (has_writer())
        writer_begin_exit(recorder_writer);
}

void recorder_finish(int status)
{
    if (!has_writer())
        return;
    cupti_stop();
    has_finished = true;
    recorder_fast_tid = 0;
    writer_finish(recorder_writer, status);
}

/* The writer's structures are leaked, since fork may have caught them half updated. */
void recorder_atfork_child(void)
{
    int saved = errno;
    if (recorder_writer) {
        writer_atfork_child(recorder_writer);
        exit_report_leave_to_parent();
    }
    if (recorder_ring)
        ring_destroy(recorder_ring);
    recorder_writer = NULL;
    recorder_ring = NULL;
    started = has_finished = false;
    recorder_fast_tid = known_tid = 0;
    if (process_catalog.process)
        memset(&process_catalog, 0, sizeof process_catalog);
    errno = saved;
}
