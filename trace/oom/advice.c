/* A diagnosis in words: the request, each cause, and one thing to try. */
#include <stdarg.h>
#include <stdio.h>

#include "base/units.h"
#include "trace/format/format.h"
#include "trace/oom/report.h"

/* A sentence is `before`, the bytes that the cause accounts for, and `after`; or `before` alone. */
static const struct {
    const char *key, *before, *after, *advice;
} causes[OOM_CAUSES] = {
    [CAUSE_NONE] = {"none", "none", NULL, ""},
    [CAUSE_LIVE_DATA] = {"live_data", "live data: ", " is in use",
                         "make the lines that hold most hold less, as with a smaller batch; if "
                         "they grew over time, run `mempool leaks`"},
    [CAUSE_FRAGMENTATION] = {"fragmentation", "fragmentation: ",
                             " is free inside PyTorch's segments, but live tensors pin them",
                             "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"},
    [CAUSE_FRAMEWORK_CACHE] = {"framework_cache", "PyTorch's cache: it keeps ",
                               " free for its tensors, which no library can use",
                               "call torch.cuda.empty_cache() before this request, or make the "
                               "request earlier, before the cache has grown"},
    [CAUSE_GRAPH_POOLS] = {"graph_pools", "graph pools: ",
                           " is set aside for CUDA graphs or private pools, and nothing else can "
                           "use it",
                           "capture fewer graphs, or let them share one pool"},
    [CAUSE_WAITING_FREES] = {"waiting_frees", "frees waiting on another stream: ",
                             " was freed in stream order and is still in the driver's pools (the "
                             "trace can't tell waiting from being kept by a release threshold)",
                             "synchronise the streams that freed it before this request, or "
                             "lower the pool's release threshold"},
    [CAUSE_ROUNDING] = {"rounding",
                        "mempool's rounding: ", " is held beyond what the program asked for",
                        "use MEMPOOL_POOL=fine, which rounds little, or off"},
    [CAUSE_DRIVER] = {"driver",
                      "the driver's own memory: ", " is in contexts, modules and the remainder",
                      "make fewer contexts, and leave CUDA_MODULE_LOADING=LAZY"},
    [CAUSE_OTHER_PROCESS] = {"other_process",
                             "another process: ", " of the device is in use, but not by this one",
                             "see who it is with nvidia-smi, or pick another device with "
                             "CUDA_VISIBLE_DEVICES"},
    [CAUSE_LIMIT] = {"limit", "MEMPOOL_LIMIT: it caps this process at ",
                     ", and the request would pass that", "raise MEMPOOL_LIMIT, or unset it"},
    [CAUSE_FRAMEWORK_LIMIT] = {"framework_limit",
                               "PyTorch's own cap: it gave up without being refused by the driver",
                               NULL, "raise or remove torch.cuda.set_per_process_memory_fraction"},
    [CAUSE_TOO_LARGE] = {"too_large", "the request itself: it is larger than the whole device",
                         NULL, "check the shape or size that this line computes"},
    [CAUSE_ONLY_BLOCKS] = {"only_blocks", "the trace can't tell live data from cache: ",
                           " is in a framework's blocks, and only blocks are known",
                           "ask the framework how much of its memory is in use"},
    [CAUSE_UNKNOWN] = {"unknown", "the trace can't tell: the device was not short of free bytes",
                       NULL,
                       "check the host's memory and limits (ulimit -l and -v), and whether "
                       "another process came and went"},
};

__attribute__((format(printf, 1, 2))) static struct oom_sentence sentence(const char *format, ...)
{
    struct oom_sentence out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

const char *oom_cause_key(enum oom_cause cause)
{
    return causes[cause].key;
}

static struct oom_sentence describe_wish(const struct event *request)
{
    if (request->size == 0)
        return sentence("a driver call found no room");
    if (request->flags & FLAG_TENSOR)
        return sentence("a tensor of %s didn't fit", format_size(request->size).text);
    if (request->owner == OWNER_PROGRAM)
        return sentence("a request for %s didn't fit", format_size(request->size).text);
    return sentence("%s for %s didn't fit", format_size(request->size).text,
                    share_title(SHARE_OWNER + request->owner));
}

struct oom_sentence oom_describe_request(const struct oom_report *report)
{
    const struct event *request = &report->request;
    struct oom_sentence wish = describe_wish(request);
    if (request->memory != MEMORY_DEVICE)
        return sentence("%s in %s memory", wish.text, memory_words[request->memory]);
    if (report->cause == CAUSE_LIMIT || report->cause == CAUSE_FRAMEWORK_LIMIT ||
        !report->capacity_bytes)
        return sentence("%s on device %d", wish.text, request->device);
    return sentence("%s on device %d, with %s of %s free", wish.text, request->device,
                    format_size(report->free_bytes).text, format_size(report->capacity_bytes).text);
}

struct oom_sentence oom_describe_cause(const struct oom_report *report, enum oom_cause cause)
{
    if (cause == CAUSE_UNKNOWN && report->request.memory != MEMORY_DEVICE)
        return sentence("the trace can't tell: it doesn't know how much the host had free");
    if (!causes[cause].after)
        return sentence("%s", causes[cause].before);
    uint64_t bytes = cause == CAUSE_LIMIT ? report->limit_bytes : report->cause_bytes[cause];
    bool by_subtraction = cause == CAUSE_OTHER_PROCESS && !report->breakdown.has_driver_figure;
    return sentence("%s%s%s%s", causes[cause].before, format_size(bytes).text, causes[cause].after,
                    by_subtraction ? ", as far as its trace shows" : "");
}

static const char *advice_on(const struct oom_report *report, enum oom_cause cause)
{
    if (cause == CAUSE_FRAGMENTATION && report->expandable)
        return "make long-lived tensors before short-lived ones, or free them sooner";
    if (cause == CAUSE_TOO_LARGE && report->request.size > INT64_MAX)
        return "check the size that this line computes: it looks like a negative number";
    if (cause == CAUSE_ONLY_BLOCKS && report->framework == OWNER_JAX)
        return "set XLA_PYTHON_CLIENT_ALLOCATOR=platform, under which each array is a block";
    if (cause == CAUSE_ONLY_BLOCKS && report->framework == OWNER_CUPY)
        return "compare used_bytes() and total_bytes() of cupy.get_default_memory_pool()";
    return causes[cause].advice;
}

/* A cap often stands in for a smaller device, and then raising it is no way out. */
struct oom_sentence oom_advice(const struct oom_report *report)
{
    const char *first = advice_on(report, report->cause);
    bool is_capped = report->cause == CAUSE_LIMIT || report->cause == CAUSE_FRAMEWORK_LIMIT;
    if (is_capped && report->also != CAUSE_NONE)
        return sentence("%s; to fit under it, %s", first, advice_on(report, report->also));
    return sentence("%s", first);
}
