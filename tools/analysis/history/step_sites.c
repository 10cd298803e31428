#include "tools/analysis/history/step_sites.h"

#include <string.h>

#include "base/macros.h"
#include "tools/alloc.h"

/* A device with fewer allocations than this is not where the program's loop shows. */
enum { MIN_DEVICE_ALLOCS = 16 };

static const struct {
    const char *in_path, *function;
} builders[] = {
    {"/torch/nn/", "__init__"},     {"/torch/nn/", "_apply"}, {"/torch/serialization.py", "load"},
    {"/safetensors/", "load_file"}, {"", "from_pretrained"},
};

/* From Python 3.11 on, a method's name has its class in front. */
static const char *bare_name(const struct function_info *function)
{
    const char *dot = strrchr(function->name, '.');
    return dot ? dot + 1 : function->name;
}

/* One constructor may be that of anything that a loop makes. One within another makes a part. An
 * import counts if it is a package's, since the user's own module may be the whole program. */
static bool builds_model(const struct catalog *catalog, uint32_t stack)
{
    const struct python_part *part = catalog_python(catalog, catalog_stack(catalog, stack)->python);
    unsigned constructors = 0, imports = 0;
    for (uint32_t depth = 0; depth < part->depth; depth++) {
        const struct function_info *function =
            catalog_function(catalog, part->frames[depth].function);
        const char *name = bare_name(function);
        constructors += strcmp(name, "__init__") == 0;
        if (strcmp(name, "_find_and_load") == 0 && imports++ == 0 &&
            depth < catalog_user_line(catalog, stack).depth)
            return true;
        for (size_t i = 0; i < COUNT_OF(builders); i++)
            if (strcmp(name, builders[i].function) == 0 &&
                strstr(function->file, builders[i].in_path))
                return true;
    }
    return constructors > 1;
}

static uint64_t liveliness(const struct account *account)
{
    uint64_t allocs = account->tallies[LEVEL_LIVE].allocs + account->tallies[LEVEL_TENSOR].allocs;
    bool preferred = account->memory == MEMORY_DEVICE && allocs >= MIN_DEVICE_ALLOCS;
    return allocs | (uint64_t)preferred << 63;
}

/* One account only, since threads that feed different ones interleave at random. A Python stack
 * alone, since whether it has a native part depends on the size. */
struct voice *step_sites_of(const struct trace *trace)
{
    const struct ledger *ledger = trace->ledger;
    const struct account *lead = NULL;
    for (uint32_t i = 0; i < ledger->account_count; i++)
        if (!lead || liveliness(ledger->accounts[i]) > liveliness(lead))
            lead = ledger->accounts[i];

    struct voice *voices = must_calloc(ledger->site_count, sizeof *voices);
    for (uint32_t i = 0; lead && i < ledger->site_count; i++) {
        const struct site *site = &ledger->sites[i];
        uint64_t python = catalog_stack(&trace->catalog, site->stack)->python;
        voices[i] = (struct voice){
            .origin = python ? python << 32 : site->stack,
            .heard = site->account == lead->index && site_counts_in(site, account_main_level(lead)),
            .backward = site->flags & FLAG_BACKWARD,
        };
        voices[i].builds = voices[i].heard && builds_model(&trace->catalog, site->stack);
    }
    return voices;
}
