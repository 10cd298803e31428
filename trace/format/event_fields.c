/* The fields of an event's line and the words that they use. A new field is one row here, and one
 * in docs/trace-format.md. */
#include "base/macros.h"
#include "trace/format/format.h"
#include "trace/format/put_fields.h"

const char *const event_kind_words[EVENT_KINDS] = {
    [EVENT_ACQUIRE] = "acquire",
    [EVENT_RELEASE] = "release",
    [EVENT_ALLOC] = "alloc",
    [EVENT_FREE] = "free",
    [EVENT_TENSOR_ALLOC] = "tensor_alloc",
    [EVENT_TENSOR_FREE] = "tensor_free",
    [EVENT_OOM] = "oom",
    [EVENT_CONTEXT] = "context",
    [EVENT_CONTEXT_END] = "context_end",
    [EVENT_CODE] = "code",
    [EVENT_CODE_FREE] = "code_free",
    [EVENT_USAGE] = "usage",
    [EVENT_MAP] = "map",
    [EVENT_UNMAP] = "unmap",
    [EVENT_STEP] = "step",
    [EVENT_MISSED] = "missed",
    [EVENT_SWAP_OUT] = "swap_out",
    [EVENT_SWAP_IN] = "swap_in",
    [EVENT_ACCESS] = "access",
    [EVENT_WORK] = "work",
    [EVENT_TIMED] = "timed",
    [EVENT_LINK] = "link",
    [EVENT_ROUNDED] = "rounded",
    [EVENT_NEIGHBOUR] = "neighbour",
    [EVENT_PAUSE] = "pause",
    [EVENT_SLEEP] = "sleep",
    [EVENT_RESUME] = "resume",
};

const char *const memory_words[MEMORY_KINDS] = {"device", "pinned", "managed", "host"};
const char *const via_words[VIAS] = {"malloc", "pool",  "vmm",      "array",  "register",
                                     "ipc",    "graph", "context",  "module", "local",
                                     "stream", "event", "remainder"};
const char *const owner_words[OWNERS] = {"program", "torch",       "cupy", "jax",    "dnn",
                                         "blas",    "nccl",        "fft",  "onednn", "tensorflow",
                                         "rmm",     "onnxruntime", "ggml"};
const char *const owner_titles[OWNERS] = {
    "the program", "PyTorch", "CuPy",       "JAX", "cuDNN",        "cuBLAS", "NCCL",
    "cuFFT",       "oneDNN",  "TensorFlow", "RMM", "ONNX Runtime", "ggml"};
const char *const level_words[LEVELS] = {"held", "live", "tensor", "driver", "used", "process"};

#define KIND(name) (UINT32_C(1) << EVENT_##name)
#define BEGINS (KIND(ACQUIRE) | KIND(ALLOC) | KIND(TENSOR_ALLOC))
#define ENDS (KIND(RELEASE) | KIND(FREE) | KIND(TENSOR_FREE))
#define PLACED (EVERY_KIND & ~KIND(STEP))

#define ROW(label, member, ...) FIELD(label, struct event, member, __VA_ARGS__)
static const struct field rows[] = {
    ROW("t", t_ns, ANY_NUMBER, .always = EVERY_KIND, .needed = EVERY_KIND),
    ROW("tid", tid, UP_TO(UINT32_MAX)),
    ROW("dev", device, A_DEVICE, .always = PLACED),
    ROW("mem", memory, ONE_OF(memory_words, MEMORY_KINDS), .always = PLACED),
    ROW("addr", addr, AN_ADDRESS, .always = BEGINS | ENDS, .needed = BEGINS | ENDS),
    ROW("size", size, UP_TO(MAX_EVENT_BYTES), .always = PLACED, .needed = BEGINS | KIND(OOM)),
    ROW("block", block, UP_TO(MAX_EVENT_BYTES), .always = KIND(ALLOC) | KIND(OOM) | KIND(USAGE)),
    ROW("rounding", rounding, UP_TO(MAX_ROUNDING_BYTES)),
    ROW("stack", stack, UP_TO(CATALOG_MAX_ID)),
    ROW("scope", scope, UP_TO(CATALOG_MAX_ID)),
    ROW("label", label, UP_TO(CATALOG_MAX_ID)),
    ROW("shape", shape, UP_TO(CATALOG_MAX_ID)),
    ROW("owner", owner, ONE_OF(owner_words, OWNERS), .open = true),
    ROW("via", via, ONE_OF(via_words, VIAS)),
    ROW("stream", stream, AN_ADDRESS),
    ROW("dur", dur_ns, ANY_NUMBER),
    ROW("wait", wait_ns, ANY_NUMBER),
    ROW("hit", flags, THE_BIT(FLAG_HIT)),
    ROW("framework", flags, THE_BIT(FLAG_FRAMEWORK)),
    ROW("segment", flags, THE_BIT(FLAG_SEGMENT)),
    ROW("capture", flags, THE_BIT(FLAG_CAPTURE)),
    ROW("backward", flags, THE_BIT(FLAG_BACKWARD)),
    ROW("for_tensor", flags, THE_BIT(FLAG_TENSOR)),
    ROW("by_limit", flags, THE_BIT(FLAG_LIMIT)),
    ROW("demand", flags, THE_BIT(FLAG_DEMAND)),
};

const struct field_table event_fields = FIELD_TABLE(rows);

void format_event(struct text_buffer *out, const struct event *event)
{
    char *at = put_line_start(out, event_kind_words[event->kind], COUNT_OF(rows));
    if (at)
        put_line_end(out, put_fields(at, rows, COUNT_OF(rows), UINT32_C(1) << event->kind, event));
}
