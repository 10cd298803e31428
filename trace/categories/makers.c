#include "trace/categories/makers.h"

#include <fnmatch.h>
#include <string.h>

#include "base/macros.h"

#define TORCH(path) "*/torch/" path
#define DDP TORCH("nn/parallel/distributed.py")
#define FSDP TORCH("distributed/fsdp/*")

/* The innermost frame that matches a row decides. The function is without its class. */
static const struct rule {
    const char *file, *function; /* fnmatch patterns */
    enum maker maker;
} rules[] = {
    {AUTOGRAD_FILE, "*", MAKER_BACKWARD},
    {TORCH("autograd/graph.py"), "_engine_run_backward", MAKER_BACKWARD},
    {FSDP, "post_backward", MAKER_BACKWARD},
    {FSDP, "_post_backward_hook", MAKER_BACKWARD},
    {FSDP, "*all_gather*", MAKER_GATHER},
    {FSDP, "*unshard*", MAKER_GATHER},
    {FSDP, "fully_shard", MAKER_MODEL},
    {FSDP, "*_sharded_param", MAKER_MODEL},
    {FSDP, "__init__", MAKER_MODEL},
    {DDP, "_ddp_init_helper", MAKER_BUCKETS},
    {DDP, "_pre_forward", MAKER_BUCKETS}, /* rebuilds them after the first step */
    {DDP, "_sync_buffers", MAKER_FORWARD},
    {TORCH("distributed/utils.py"), "_to_kwargs", MAKER_FORWARD}, /* in _pre_forward too */

    {TORCH("optim/*"), "_init_group", MAKER_STATE},
    {TORCH("optim/*"), "__init__", MAKER_STATE},
    {TORCH("optim/*"), "load_state_dict", MAKER_STATE},
    {TORCH("optim/*"), "*", MAKER_OPTIMIZER}, /* any optimizer's step() runs in its wrapper */
    {"*", "*closure*", MAKER_LOOP},           /* Lightning and L-BFGS run the passes in step() */
    {"*/plugins/precision/*", "*", MAKER_LOOP},

    {"*/transformers/cache_utils.py", "*", MAKER_CACHE},
    {"*", "*kv_cache*", MAKER_CACHE},

    {TORCH("nn/*"), "__init__", MAKER_MODEL},
    {TORCH("nn/*"), "_apply", MAKER_MODEL},
    {TORCH("nn/*"), "materialize", MAKER_MODEL},
    {TORCH("nn/parameter.py"), "__deepcopy__", MAKER_MODEL},
    {"*", "from_pretrained", MAKER_MODEL},
    {"*/transformers/core_model_loading.py", "*", MAKER_MODEL}, /* on threads of its own */
    {"*/accelerate/*", "set_module_tensor_to_device", MAKER_MODEL},
    {"*/peft/*", "get_peft_model", MAKER_MODEL},
    {"*/peft/*", "prepare_model_for_kbit_training", MAKER_MODEL},

    {"*", "forward", MAKER_FORWARD},
    {TORCH("nn/*"), "_call_impl", MAKER_FORWARD},
};

/* From Python 3.11 on, a method's name has its class in front. */
static size_t class_length(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? (size_t)(dot + 1 - name) : 0;
}

/* Whether the constructor's class has a forward(), and so is a module. */
static bool constructs_module(const struct catalog *catalog, const struct function_info *init)
{
    size_t length = class_length(init->name);
    for (uint32_t id = 1; length && id <= catalog_last_id(catalog, TABLE_FUNCTION); id++) {
        const struct function_info *other = catalog_function(catalog, id);
        if (strncmp(other->name, init->name, length) == 0 &&
            strcmp(other->name + length, "forward") == 0 && strcmp(other->file, init->file) == 0)
            return true;
    }
    return false;
}

static enum maker maker_of_function(const struct catalog *catalog, uint32_t id)
{
    const struct function_info *function = catalog_function(catalog, id);
    const char *name = function->name + class_length(function->name);
    if (fnmatch("*K[Vv]Cache*.*", function->name, 0) == 0)
        return MAKER_CACHE;
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
        if (fnmatch(rule->function, name, 0) == 0 && fnmatch(rule->file, function->file, 0) == 0)
            return rule->maker;
    return strcmp(name, "__init__") == 0 && constructs_module(catalog, function) ? MAKER_MODEL
                                                                                 : MAKER_UNKNOWN;
}

static enum maker maker_of_stack(const struct catalog *catalog, uint32_t stack,
                                 struct addr_map *known)
{
    const struct python_part *part = stack_python(catalog, stack);
    for (uint32_t depth = 0; depth < part->depth; depth++) {
        uint32_t function = part->frames[depth].function;
        enum maker *maker = addr_map_get(known, function);
        enum maker found = maker ? *maker : maker_of_function(catalog, function);
        if (!maker && (maker = addr_map_put(known, function)))
            *maker = found;
        if (found != MAKER_UNKNOWN)
            return found;
    }
    return MAKER_LOOP;
}

enum maker maker_of_site(const struct catalog *catalog, const struct site *site,
                         struct addr_map *known)
{
    if (site->owner == OWNER_PROGRAM || owner_hides_tensors(site->owner) ||
        (site->level != LEVEL_TENSOR && (site->flags & FLAG_FRAMEWORK)))
        return MAKER_UNKNOWN;
    if (site->owner != OWNER_TORCH)
        return MAKER_LIBRARY;
    enum maker maker = maker_of_stack(catalog, site->stack, known);
    bool is_apart = maker == MAKER_GATHER || maker == MAKER_STATE; /* hooks may run them */
    return site->flags & FLAG_BACKWARD && !is_apart ? MAKER_BACKWARD : maker;
}
