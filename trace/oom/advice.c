/* A diagnosis in words: the request, each cause, and one thing to try. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/units.h"
#include "trace/format/format.h"
#include "trace/oom/report.h"

/* Activations under this part of the model's own memory are too small for the batch to matter. */
enum { STATE_DIVISOR = 8 };

/* A sentence is `before`, the bytes that the cause accounts for, and `after`; or `before` alone.
 * What is NULL is worded below. */
static const struct {
    const char *key, *before, *after, *advice;
} causes[OOM_CAUSES] = {
    [CAUSE_NONE] = {"none", "none", NULL, ""},
    [CAUSE_LEFTOVER] =
        {"earlier_failure", NULL, NULL,
         "retry after the `except` block has ended, keep no reference to the exception, and call "
         "torch.cuda.empty_cache() first: the traceback keeps the failed attempt's variables "
         "alive"},
    [CAUSE_MECHANISM] = {"mechanism", NULL, NULL, NULL},
    [CAUSE_GROWTH] =
        {"growth", "growth: ", " has built up over the run, and was still rising",
         "stop keeping what the lines that have grown allocate: free it, move it to "
         "the host, or keep only a summary of it; if it is a cache, give it a smaller "
         "bound. Without a bound, more memory or a smaller batch only puts the failure off"},
    [CAUSE_KEPT_DATA] =
        {"kept_data", "kept data: ",
         " was allocated between two steps, and is still live; the steps before it fitted",
         "`del` what those lines allocate, or move it to the host, before the next step"},
    [CAUSE_ABNORMAL_STEP] = {"abnormal_step", NULL, NULL,
                             "cap or split the input of this step, such as its sequence length or "
                             "image size: the steps before it fitted"},
    [CAUSE_LIVE_DATA] = {"live_data", "live data: ", " is in use",
                         "reduce the memory allocated at the lines that hold most, for example "
                         "with a smaller batch; `mempool leaks` says whether they grew"},
    [CAUSE_FRAGMENTATION] =
        {"fragmentation", NULL, NULL,
         "make long-lived tensors before short-lived ones, or free them sooner"},
    [CAUSE_FRAMEWORK_CACHE] = {"framework_cache", NULL, NULL, NULL},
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
                        "use MEMPOOL_POOL=auto, which rounds little, or off"},
    [CAUSE_DRIVER] = {"driver", "the driver's own memory: ",
                      " is in contexts, loaded code, kernels' local memory, streams and the like",
                      "make fewer contexts, and leave CUDA_MODULE_LOADING=LAZY"},
    [CAUSE_OTHER_PROCESS] = {"other_process",
                             "another process: ", " of the device is in use, but not by this one",
                             "see who it is with nvidia-smi, or pick another device with "
                             "CUDA_VISIBLE_DEVICES"},
    [CAUSE_LIMIT] = {"limit", NULL, NULL, "raise MEMPOOL_LIMIT, or unset it"},
    [CAUSE_FRAMEWORK_LIMIT] = {"framework_limit", NULL, NULL, NULL},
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

/* How to make a framework's cache smaller, and how to raise its cap. */
static const struct {
    const char *on_cache, *on_cap;
} framework_advice[OWNERS] = {
    [OWNER_TORCH] = {"call torch.cuda.empty_cache() before this request, or make the request "
                     "earlier, before the cache has grown",
                     "raise or remove torch.cuda.set_per_process_memory_fraction"},
    [OWNER_CUPY] = {"call cupy.get_default_memory_pool().free_all_blocks() before this request",
                    "raise or remove CUPY_GPU_MEMORY_LIMIT, or the pool's set_limit"},
    [OWNER_JAX] = {"set XLA_PYTHON_CLIENT_PREALLOCATE=false, or lower "
                   "XLA_PYTHON_CLIENT_MEM_FRACTION",
                   "raise XLA_PYTHON_CLIENT_MEM_FRACTION, which is 0.75 unless set"},
    [OWNER_TENSORFLOW] = {"set TF_FORCE_GPU_ALLOW_GROWTH=true, or give TensorFlow a memory_limit",
                          "raise TensorFlow's memory_limit, if the program sets one"},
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

const char *oom_lines_title(enum oom_cause cause)
{
    static const char *const titles[LINE_CAUSES] = {
        [CAUSE_LEFTOVER] = "lines by what the failed attempt left",
        [CAUSE_MECHANISM] = "lines that it holds memory for",
        [CAUSE_GROWTH] = "lines that have grown",
        [CAUSE_KEPT_DATA] = "lines by what they have kept since",
        [CAUSE_ABNORMAL_STEP] = "lines by what they hold beyond any earlier step",
        [CAUSE_FRAGMENTATION] = "lines by the free bytes that their tensors trap in segments",
    };
    return titles[cause];
}

static struct oom_sentence describe_size(const struct event *request)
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
    struct oom_sentence what = describe_size(request);
    if (request->memory != MEMORY_DEVICE)
        return sentence("%s in %s memory", what.text, memory_words[request->memory]);
    if (report->cap != CAUSE_NONE || !report->capacity_bytes)
        return sentence("%s on device %d", what.text, request->device);
    return sentence("%s on device %d, with %s of %s free", what.text, request->device,
                    format_size(report->free_bytes).text, format_size(report->capacity_bytes).text);
}

/* The framework whose tensor didn't fit. For any other request only PyTorch's fragmentation counts.
 */
static enum owner asker_of(const struct oom_report *report)
{
    return report->request.flags & FLAG_TENSOR ? owner_framework(report->request.owner)
                                               : OWNER_TORCH;
}

static struct oom_sentence describe_others(const struct oom_report *report)
{
    if (report->is_of_snapshot)
        return sentence("another process, or a library such as NCCL: at least %s that PyTorch "
                        "once held is now in use outside it",
                        format_size(report->cause_bytes[CAUSE_OTHER_PROCESS]).text);
    const struct oom_neighbours *others = &report->neighbours;
    struct oom_sentence start =
        sentence("another process: %s of the device is in use, but not by this one%s",
                 format_size(report->cause_bytes[CAUSE_OTHER_PROCESS]).text,
                 report->breakdown.has_driver_figure ? "" : ", as far as its trace shows");
    if (!others->count)
        return start;
    struct oom_sentence who = others->largest_pid ? sentence("pid %" PRIu64, others->largest_pid)
                                                  : sentence("a process in another container");
    struct oom_sentence rest =
        sentence(", and %" PRIu64 " more under mempool %s", others->count - 1,
                 format_size(others->bytes - others->largest_bytes).text);
    struct oom_sentence cache = sentence(" (%s is cache that couldn't be released)",
                                         format_size(others->cached_bytes).text);
    return sentence("%s; %s holds %s%s%s", start.text, who.text,
                    format_size(others->largest_bytes).text, others->count > 1 ? rest.text : "",
                    others->cached_bytes ? cache.text : "");
}

struct oom_sentence oom_describe_cause(const struct oom_report *report, enum oom_cause cause)
{
    uint64_t bytes = report->cause_bytes[cause];
    switch (cause) {
    case CAUSE_FRAGMENTATION:
        return sentence("fragmentation: %s is free inside %s, but each also has live tensors",
                        format_size(bytes).text, framework_titles(asker_of(report))->segments);
    case CAUSE_FRAMEWORK_CACHE:
        return sentence("%s: it keeps %s free for its tensors, which no library can use",
                        framework_titles(report->cache_owner)->cache, format_size(bytes).text);
    case CAUSE_FRAMEWORK_LIMIT:
        return sentence("%s's own cap: it gave up without being refused by the driver",
                        owner_titles[asker_of(report)]);
    case CAUSE_LEFTOVER:
        return sentence(
            "an earlier failure: %s of the %s in use belongs to the attempt that failed "
            "%s before, and was never freed",
            format_size(bytes).text, format_size(report->cause_bytes[CAUSE_LIVE_DATA]).text,
            format_duration(minus_or_zero(report->request.t_ns, report->earlier_ns)).text);
    case CAUSE_MECHANISM:
        return sentence("%s has %s: %s", report->mechanism->name, format_size(bytes).text,
                        report->mechanism->how);
    case CAUSE_ABNORMAL_STEP:
        return sentence("an abnormal step: it is %.1f times as large as any before it, and already "
                        "needs %s more",
                        report->step_ratio, format_size(bytes).text);
    case CAUSE_LIMIT:
        return sentence("MEMPOOL_LIMIT: it caps this process at %s, not counting the driver's own "
                        "memory, and %s of that is free",
                        format_size(report->limit_bytes).text,
                        format_size(report->free_bytes).text);
    case CAUSE_OTHER_PROCESS:
        return describe_others(report);
    default:
        break;
    }
    if (cause == CAUSE_UNKNOWN && report->request.memory != MEMORY_DEVICE)
        return sentence("the trace can't tell: it doesn't know how much the host had free");
    if (!causes[cause].after)
        return sentence("%s", causes[cause].before);
    return sentence("%s%s%s", causes[cause].before, format_size(bytes).text, causes[cause].after);
}

/* A smaller batch shrinks only what the forward pass made, and the request that comes of it. */
static struct oom_sentence advice_on_live_data(const struct oom_report *report)
{
    const uint64_t *bytes = report->phase_bytes;
    enum phase phase = report->request_phase;
    uint64_t state = bytes[PHASE_BUILDING] + bytes[PHASE_OPTIMIZER] + bytes[PHASE_BACKWARD];
    uint64_t batch = bytes[PHASE_FORWARD] + (phase == PHASE_FORWARD ? report->request.size : 0);
    if (phase == PHASE_OPTIMIZER && report->in_foreach)
        return sentence("pass fused=True or foreach=False to the optimizer: the default makes "
                        "temporaries for all parameters at once");
    if (phase == PHASE_OPTIMIZER)
        return sentence("use an optimizer with less state, such as Adafactor or SGD, or shard it; "
                        "a smaller batch won't help");
    bool batch_makes_room = batch >= report->lacking_bytes && batch > state / STATE_DIVISOR;
    if (phase != PHASE_BUILDING && batch_makes_room)
        return sentence("use a smaller batch: the forward pass holds %s",
                        format_size(bytes[PHASE_FORWARD]).text);
    if (phase != PHASE_OTHER && state > report->cause_bytes[CAUSE_LIVE_DATA] / 2)
        return sentence("keep the model in a lower precision, or shard it: its weights and their "
                        "state take %s, so a smaller batch won't help",
                        format_size(state).text);
    return sentence("%s", causes[CAUSE_LIVE_DATA].advice);
}

/* By the largest part of the driver's memory. Local memory that a launch was refused is in none. */
static const char *advice_on_driver(const struct oom_report *report)
{
    const struct breakdown *breakdown = &report->breakdown;
    enum share largest = SHARE_CONTEXT;
    for (enum share share = SHARE_CONTEXT; share < SHARES; share++)
        largest = breakdown->bytes[share] > breakdown->bytes[largest] ? share : largest;
    if (largest == SHARE_CONTEXT && report->request.via == VIA_MODULE)
        return "shrink the local arrays of the kernel that this line launches, or the module that "
               "it loads";
    if (largest == SHARE_CONTEXT)
        return causes[CAUSE_DRIVER].advice;
    if (largest == SHARE_CODE)
        return "stop recompiling, or unload the modules that are no longer needed";
    if (largest == SHARE_LOCAL)
        return "shrink the kernel's local arrays: the driver reserves them for every thread that "
               "the GPU can run";
    if (largest == SHARE_DRIVER_OTHER)
        return "see `mempool peak --at peak` for the lines at which the driver took it";
    return "reuse streams, events and graphs, or destroy each when it is done with";
}

static struct oom_sentence advice_on(const struct oom_report *report, enum oom_cause cause)
{
    const char *advice = causes[cause].advice;
    if (cause == CAUSE_LIVE_DATA)
        return advice_on_live_data(report);
    if (cause == CAUSE_FRAGMENTATION && !report->expandable && asker_of(report) == OWNER_TORCH)
        return sentence("set %s=expandable_segments:True", report->alloc_conf);
    if (cause == CAUSE_GROWTH && report->graph_grows)
        return sentence("%s. A loss or output that is kept holds its whole autograd graph: keep "
                        ".item() or .detach() instead",
                        advice);
    if (cause == CAUSE_GROWTH && report->models_grow)
        advice =
            "drop each model, and call gc.collect(), before making the next: a reference cycle, "
            "such as a hook that refers to its module, keeps a dropped model alive";
    if (cause == CAUSE_LEFTOVER && asker_of(report) != OWNER_TORCH)
        advice = "retry after the `except` block has ended, and keep no reference to the "
                 "exception: the traceback keeps the failed attempt's variables alive";
    if (cause == CAUSE_FRAMEWORK_CACHE)
        advice = framework_advice[owner_framework(report->cache_owner)].on_cache;
    if (cause == CAUSE_FRAMEWORK_LIMIT)
        advice = framework_advice[asker_of(report)].on_cap;
    if (cause == CAUSE_DRIVER)
        advice = advice_on_driver(report);
    if (cause == CAUSE_MECHANISM)
        advice = report->mechanism->way_out;
    if (cause == CAUSE_TOO_LARGE && report->request.size > INT64_MAX)
        advice = "check the size that this line computes: it looks like a negative number";
    if (cause == CAUSE_ONLY_BLOCKS && report->framework == OWNER_JAX)
        advice = "set XLA_PYTHON_CLIENT_ALLOCATOR=platform, under which each array is a block";
    if (cause == CAUSE_ONLY_BLOCKS && report->framework == OWNER_CUPY)
        advice = "compare used_bytes() and total_bytes() of cupy.get_default_memory_pool()";
    return sentence("%s", advice);
}

/* A cap often stands in for a smaller device, so there is also advice on fitting under it. Raising
 * it is advised only if the device had room. */
struct oom_sentence oom_advice(const struct oom_report *report)
{
    struct oom_sentence first = advice_on(report, report->cause);
    if (report->is_of_snapshot && report->cap == CAUSE_NONE && report->cause != CAUSE_UNKNOWN &&
        report->cause != CAUSE_OTHER_PROCESS)
        first = sentence("if the GPU has well over the %s that PyTorch could get, find who had the "
                         "rest with nvidia-smi (a snapshot can't tell); otherwise %s",
                         format_size(report->held_bytes + report->free_bytes).text, first.text);
    if (report->also == CAUSE_ABNORMAL_STEP)
        return sentence("%s. Also %s", first.text, causes[CAUSE_ABNORMAL_STEP].advice);
    if (report->cause != report->cap || report->also == CAUSE_NONE)
        return first;
    struct oom_sentence second = advice_on(report, report->also);
    if (report->request.block && report->request.block < report->request.size)
        return second;
    return sentence("%s; to fit under it, %s", first.text, second.text);
}
