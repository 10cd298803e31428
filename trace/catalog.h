/* The catalog: what a trace defines once and events refer to by id, such as devices, stacks and
 * scopes, and the description of the process. The shim and the command use the same structs.
 *
 * The catalog owns copies of what it is given, which never move or change. Its text is valid UTF-8
 * (see text_from_bytes) of at most CATALOG_MAX_TEXT bytes, and never NULL. It doesn't deduplicate.
 *
 * Any threads may add and look up concurrently, without locks; adding calls malloc. An entry is
 * complete before its id is returned. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "trace/event.h"
#include "trace/holders.h"

enum {
    CATALOG_MAX_ID = (1 << 22) - 1, /* per table; real programs have some 10^4 stacks */
    CATALOG_MAX_FRAMES = 1024,      /* per part of a stack; the innermost are kept */
    CATALOG_MAX_TEXT = 4096,        /* PATH_MAX; longer text is cut */
    CATALOG_MAX_ARGUMENTS = 256,    /* later ones are dropped */
    CATALOG_MAX_NESTING = 256,      /* of scopes; a deeper one is its parent */
    CATALOG_MAX_DIMENSIONS = 16,    /* a tensor with more has no shape in the trace */
    NO_RANK = -1,
};

/* `mempool run` sets it, and the start line records it as `run`. It has the launch's pid, and its
 * time on the clock of file times (CLOCK_REALTIME_COARSE). */
#define RUN_ID_VARIABLE "_MEMPOOL_RUN"
#define RUN_ID_FORMAT "%" PRIx64 "-%d"

/* The start line. When setting it, NULL text reads as "". */
struct process_info {
    const char *host;
    const char *role;
    const char *job; /* the launcher's id for the run */
    const char *run; /* shared by all processes of one `mempool run` */
    const char *pool;
    const char *cwd;
    const char *const *argv;
    uint32_t argc;
    int32_t pid;
    int32_t rank;         /* or NO_RANK */
    int32_t local_rank;   /* or NO_RANK */
    uint64_t limit_bytes; /* MEMPOOL_LIMIT; 0 if none */
    uint64_t unix_ns;     /* the wall clock at t = 0 */
};

/* The end line. */
struct process_end {
    uint64_t t_ns;
    uint64_t audited; /* allocations that were checked against CUPTI */
    int32_t status;   /* 128 + N for signal N */
};

struct device_info {
    const char *uuid; /* as nvidia-smi prints it: GPU-xxxxxxxx-xxxx-... */
    const char *name;
    uint64_t total_bytes;
};

struct module_info {
    const char *path;
    const char *build_id; /* in hex; "" if it has none */
};

struct function_info {
    const char *file;
    const char *name;
};

/* The file of a frame that stands for an autograd node; its function is the node's name. */
#define AUTOGRAD_FILE "<autograd>"

/* The same for a native function that trace/ledger/mechanism.h looks for, and the names of those.
 */
#define NATIVE_FILE "<native>"
#define AUTOCAST_FUNCTION "autocast's cast"
#define CUDNN_SEARCH_FUNCTION "cuDNN's algorithm search"

/* The same for a buffer of torch.compile's generated code; its function names the operators. */
#define INDUCTOR_FILE "<inductor>"

struct python_frame {
    uint32_t function;
    uint32_t line;
};

struct native_frame {
    uint64_t offset; /* of the return address, less the module's load bias */
    uint32_t module; /* 0 if the code is in no file */
};

/* Both parts list their frames innermost first. */
struct python_part {
    const struct python_frame *frames;
    uint32_t depth;
};

struct native_part {
    const struct native_frame *frames;
    uint32_t depth;
};

struct stack_info {
    uint32_t python; /* either may be 0 */
    uint32_t native;
};

struct scope_info {
    const char *name;
    uint32_t parent; /* 0, or a smaller id */
};

/* An nn.Module, in the tree that named_modules() walks. */
struct nn_module_info {
    const char *name; /* in its parent; a root has the name of its class */
    const char *class_name;
    uint32_t parent;  /* 0, or a smaller id */
    uint32_t earlier; /* the smaller id that it had before it was put in this tree; or 0 */
};

#define SIZE_VARIES (-1)

/* What is known of a large tensor besides its stack. */
struct label_info {
    const char *dtype;    /* "bfloat16"; "" if the shape is unknown */
    const int64_t *sizes; /* or SIZE_VARIES */
    uint32_t dimensions;
    uint32_t nn_module; /* 0 if none */
};

/* A notice says what the trace lacks, and why: `name` is a key for scripts, `text` the sentence
 * that the user saw. A fact is something found out about the process after its start line. */
struct named_text {
    const char *name;
    const char *text;
};

/* The variable from which PyTorch takes its allocator's settings, and so the one to advise. */
#define FACT_TORCH_ALLOC_CONF "torch_alloc_conf"

/* A framework made or freed arrays behind the hooks. */
#define NOTICE_MISSED_ARRAYS "missed_arrays"

/* The trace is a translation of a snapshot of PyTorch's. */
#define NOTICE_SNAPSHOT "snapshot"

/* Some calls to NCCL can't be seen, so no page moves in the background. */
#define NOTICE_NCCL_UNSEEN "nccl_unseen"

union catalog_entry {
    struct device_info device;
    struct module_info module;
    struct function_info function;
    struct python_part python;
    struct native_part native;
    struct stack_info stack;
    struct scope_info scope;
    struct nn_module_info nn_module;
    struct label_info label;
    struct named_text named;
    const struct holders *holders;
};

/* An entry refers only to tables listed before its own. */
enum catalog_table {
    TABLE_DEVICE, /* its id is the device's number plus one */
    TABLE_MODULE,
    TABLE_FUNCTION,
    TABLE_PYTHON,
    TABLE_NATIVE,
    TABLE_STACK,
    TABLE_SCOPE,
    TABLE_NN_MODULE,
    TABLE_LABEL,
    TABLE_NOTICE,
    TABLE_FACT,
    TABLE_HOLDERS,
    CATALOG_TABLES
};

enum { CATALOG_SEGMENTS = 19 }; /* of doubling size, from 16 entries up to CATALOG_MAX_ID */

/* Starts zeroed. A forked child may zero its copy to start afresh. */
struct catalog {
    const struct process_info *process; /* NULL until set; always set in a trace that was read */
    struct {
        _Atomic uint32_t last_id;
        _Atomic(_Atomic(void *) *) segments[CATALOG_SEGMENTS];
    } tables[CATALOG_TABLES];
};

/* The shim's one catalog. */
extern struct catalog process_catalog;

/* Frees everything and leaves it zeroed. No other thread may be using it. */
void catalog_clear(struct catalog *catalog);

/* Once, before other threads look at `process`. False if the host is out of memory. */
bool catalog_set_process(struct catalog *catalog, const struct process_info *process);

/* The first definition of a device stays. */
bool catalog_set_device(struct catalog *catalog, int device, const struct device_info *info);

/* Each returns the new id, counting from 1; or 0 if the table is full or the host out of memory. */
uint32_t catalog_add_module(struct catalog *catalog, const char *path, const char *build_id);
uint32_t catalog_add_function(struct catalog *catalog, const char *file, const char *name);
uint32_t catalog_add_python(struct catalog *catalog, const struct python_frame *frames,
                            uint32_t depth);
uint32_t catalog_add_native(struct catalog *catalog, const struct native_frame *frames,
                            uint32_t depth);
uint32_t catalog_add_stack(struct catalog *catalog, uint32_t python, uint32_t native);
uint32_t catalog_add_scope(struct catalog *catalog, const char *name, uint32_t parent);
uint32_t catalog_add_nn_module(struct catalog *catalog, const struct nn_module_info *module);
uint32_t catalog_add_label(struct catalog *catalog, const struct label_info *label);

/* For TABLE_NOTICE and TABLE_FACT. The look-up gives the first text of that name, or NULL. */
uint32_t catalog_add_named(struct catalog *catalog, enum catalog_table table, const char *name,
                           const char *text);
const char *catalog_find_named(const struct catalog *catalog, enum catalog_table table,
                               const char *name);

/* The look-up gives the latest search, or NULL. */
uint32_t catalog_add_holders(struct catalog *catalog, const struct holders *holders);
const struct holders *catalog_holders(const struct catalog *catalog);

/* How many scopes enclose this one, itself included. */
uint32_t catalog_scope_depth(const struct catalog *catalog, uint32_t scope);

/* The largest id of a table so far. */
uint32_t catalog_last_id(const struct catalog *catalog, enum catalog_table table);

/* For the reader and the formatter, which treat tables alike. `entry` is the table's struct. */
const void *catalog_get(const struct catalog *catalog, enum catalog_table table, uint32_t id);
bool catalog_has(const struct catalog *catalog, enum catalog_table table, uint32_t id);
/* False if the id is taken or out of range, or the host out of memory. */
bool catalog_put(struct catalog *catalog, enum catalog_table table, uint32_t id, const void *entry);

/* The look-ups are never NULL: id 0, or one that was never defined, gives zeros and empty text. */
static inline const struct device_info *catalog_device(const struct catalog *catalog, int device)
{
    return catalog_get(catalog, TABLE_DEVICE, (uint32_t)device + 1);
}

static inline const struct module_info *catalog_module(const struct catalog *catalog, uint32_t id)
{
    return catalog_get(catalog, TABLE_MODULE, id);
}

static inline const struct function_info *catalog_function(const struct catalog *catalog,
                                                           uint32_t id)
{
    return catalog_get(catalog, TABLE_FUNCTION, id);
}

static inline const struct python_part *catalog_python(const struct catalog *catalog, uint32_t id)
{
    return catalog_get(catalog, TABLE_PYTHON, id);
}

static inline const struct native_part *catalog_native(const struct catalog *catalog, uint32_t id)
{
    return catalog_get(catalog, TABLE_NATIVE, id);
}

static inline const struct stack_info *catalog_stack(const struct catalog *catalog, uint32_t id)
{
    return catalog_get(catalog, TABLE_STACK, id);
}

static inline const struct python_part *stack_python(const struct catalog *catalog, uint32_t stack)
{
    return catalog_python(catalog, catalog_stack(catalog, stack)->python);
}

static inline const struct scope_info *catalog_scope(const struct catalog *catalog, uint32_t id)
{
    return catalog_get(catalog, TABLE_SCOPE, id);
}

static inline const struct nn_module_info *catalog_nn_module(const struct catalog *catalog,
                                                             uint32_t id)
{
    return catalog_get(catalog, TABLE_NN_MODULE, id);
}

static inline const struct label_info *catalog_label(const struct catalog *catalog, uint32_t id)
{
    return catalog_get(catalog, TABLE_LABEL, id);
}

/* How many modules lead to this one, itself included; counts no further than the nesting limit. */
uint32_t catalog_nn_module_depth(const struct catalog *catalog, uint32_t id);

/* As named_modules() of its root has it: "model.layers.7.mlp", and "" for the root. */
void catalog_nn_module_path(const struct catalog *catalog, uint32_t id,
                            char path[CATALOG_MAX_TEXT + 1]);

/* Whether the file has the name of one that torch.compile generates. */
bool file_is_generated(const char *file);

struct source_line {
    const char *file; /* NULL if the stack has no Python frames */
    const char *function;
    uint32_t line;
    uint32_t depth; /* its index among the Python frames */
};

/* The user's own line: the innermost Python frame outside installed packages and the standard
 * library; failing that, outside the frameworks; failing that, the innermost. */
struct source_line catalog_user_line(const struct catalog *catalog, uint32_t stack);

/* The user's line that called `callee`. Its file is NULL if there is none. */
struct source_line catalog_user_caller(const struct catalog *catalog, uint32_t stack,
                                       struct source_line callee);

/* Where the user's line got to in a package that isn't a framework, as in a model from
 * transformers, or in code from torch.compile: the innermost such frame. Its file is NULL if there
 * is none. */
struct source_line catalog_library_line(const struct catalog *catalog, uint32_t stack);

/* Whether two stacks have the same Python frames, or without any, are the same. Inside a framework,
 * one call has other native frames when it fails or needs a new segment. */
static inline bool catalog_is_same_call(const struct catalog *catalog, uint32_t stack,
                                        uint32_t other)
{
    uint32_t python = catalog_stack(catalog, stack)->python;
    return python ? python == catalog_stack(catalog, other)->python : stack == other;
}
