#include "trace/ledger/phase.h"

#include <string.h>

#include "base/macros.h"

struct frame_pattern {
    const char *in_path, *function;
};

static const struct frame_pattern builders[] = {{"/torch/nn/", "__init__"},
                                                {"/torch/nn/", "_apply"}};
static const struct frame_pattern loaders[] = {
    {"/torch/serialization.py", "load"}, {"/safetensors/", "load_file"}, {"", "from_pretrained"}};

/* From Python 3.11 on, a method's name has its class in front. */
static const char *bare_name(const struct function_info *function)
{
    const char *dot = strrchr(function->name, '.');
    return dot ? dot + 1 : function->name;
}

static bool has_frame(const struct catalog *catalog, uint32_t stack,
                      const struct frame_pattern *patterns, size_t count)
{
    const struct python_part *part = stack_python(catalog, stack);
    for (uint32_t depth = 0; depth < part->depth; depth++) {
        const struct function_info *function =
            catalog_function(catalog, part->frames[depth].function);
        const char *name = bare_name(function);
        for (size_t i = 0; i < count; i++)
            if (strcmp(name, patterns[i].function) == 0 &&
                strstr(function->file, patterns[i].in_path))
                return true;
    }
    return false;
}

bool stack_loads_checkpoint(const struct catalog *catalog, uint32_t stack)
{
    return has_frame(catalog, stack, loaders, COUNT_OF(loaders));
}

/* One constructor may be that of anything that a loop makes. One within another makes a part. An
 * import counts if it is a package's, since the user's own module may be the whole program. */
static bool builds_model(const struct catalog *catalog, uint32_t stack)
{
    const struct python_part *part = stack_python(catalog, stack);
    unsigned constructors = 0, imports = 0;
    for (uint32_t depth = 0; depth < part->depth; depth++) {
        const struct function_info *function =
            catalog_function(catalog, part->frames[depth].function);
        const char *name = bare_name(function);
        constructors += strcmp(name, "__init__") == 0;
        if (strcmp(name, "_find_and_load") == 0 && imports++ == 0 &&
            depth < catalog_user_line(catalog, stack).depth)
            return true;
    }
    return constructors > 1 || has_frame(catalog, stack, builders, COUNT_OF(builders)) ||
           stack_loads_checkpoint(catalog, stack);
}

enum phase site_phase(const struct catalog *catalog, const struct site *site)
{
    if (site->flags & FLAG_BACKWARD)
        return PHASE_BACKWARD;
    if (builds_model(catalog, site->stack))
        return PHASE_BUILDING;
    const struct python_part *part = stack_python(catalog, site->stack);
    for (uint32_t depth = 0; depth < part->depth; depth++) {
        const struct function_info *function =
            catalog_function(catalog, part->frames[depth].function);
        const char *name = bare_name(function);
        if (strcmp(name, "forward") == 0 || strcmp(name, "_call_impl") == 0)
            return PHASE_FORWARD;
        if (strstr(name, "closure")) /* Lightning runs the whole step inside Optimizer.step */
            break;
        if (strstr(function->file, "/torch/optim/"))
            return PHASE_OPTIMIZER;
    }
    return PHASE_OTHER;
}

bool ledger_saw_backward(const struct ledger *ledger)
{
    for (uint32_t i = 0; i < ledger->site_count; i++)
        if (ledger->sites[i].flags & FLAG_BACKWARD)
            return true;
    return false;
}
