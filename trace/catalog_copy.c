#include "trace/catalog_copy.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "trace/text.h"

/* Copying runs twice: with no `base` to measure, then to fill. */
struct packer {
    char *base;
    size_t used;
};

static void *pack(struct packer *packer, const void *bytes, size_t size)
{
    packer->used = round_up(packer->used, sizeof(uint64_t));
    char *at = packer->base ? packer->base + packer->used : NULL;
    if (at && size)
        memcpy(at, bytes, size);
    packer->used += size;
    return at;
}

static const char *pack_text(struct packer *packer, const char *text)
{
    char *at = packer->base ? packer->base + packer->used : NULL;
    packer->used += text_copy(at, CATALOG_MAX_TEXT + 1, text ? text : "");
    return at;
}

/* Packs what `original` points to, and returns it pointing at the copies. */
static union catalog_entry pack_entry(struct packer *packer, enum catalog_table table,
                                      const void *original)
{
    union catalog_entry copy = {0};
    switch (table) {
    case TABLE_DEVICE:
        copy.device = *(const struct device_info *)original;
        copy.device.uuid = pack_text(packer, copy.device.uuid);
        copy.device.name = pack_text(packer, copy.device.name);
        break;
    case TABLE_MODULE:
        copy.module = *(const struct module_info *)original;
        copy.module.path = pack_text(packer, copy.module.path);
        copy.module.build_id = pack_text(packer, copy.module.build_id);
        break;
    case TABLE_FUNCTION:
        copy.function = *(const struct function_info *)original;
        copy.function.file = pack_text(packer, copy.function.file);
        copy.function.name = pack_text(packer, copy.function.name);
        break;
    case TABLE_PYTHON:
        copy.python = *(const struct python_part *)original;
        copy.python.depth = min_u64(copy.python.depth, CATALOG_MAX_FRAMES);
        copy.python.frames =
            pack(packer, copy.python.frames, copy.python.depth * sizeof(struct python_frame));
        break;
    case TABLE_NATIVE:
        copy.native = *(const struct native_part *)original;
        copy.native.depth = min_u64(copy.native.depth, CATALOG_MAX_FRAMES);
        copy.native.frames =
            pack(packer, copy.native.frames, copy.native.depth * sizeof(struct native_frame));
        break;
    case TABLE_STACK:
        copy.stack = *(const struct stack_info *)original;
        break;
    case TABLE_NN_MODULE:
        copy.nn_module = *(const struct nn_module_info *)original;
        copy.nn_module.name = pack_text(packer, copy.nn_module.name);
        copy.nn_module.class_name = pack_text(packer, copy.nn_module.class_name);
        break;
    case TABLE_LABEL:
        copy.label = *(const struct label_info *)original;
        copy.label.sizes = pack(packer, copy.label.sizes, copy.label.dimensions * sizeof(int64_t));
        copy.label.dtype = pack_text(packer, copy.label.dtype);
        break;
    case TABLE_NOTICE:
    case TABLE_FACT:
        copy.named = *(const struct named_text *)original;
        copy.named.name = pack_text(packer, copy.named.name);
        copy.named.text = pack_text(packer, copy.named.text);
        break;
    case TABLE_HOLDERS:
        copy.holders = pack(packer, *(const struct holders *const *)original, sizeof *copy.holders);
        break;
    default:
        copy.scope = *(const struct scope_info *)original;
        copy.scope.name = pack_text(packer, copy.scope.name);
    }
    return copy;
}

void *catalog_copy_entry(enum catalog_table table, const void *original)
{
    struct packer measure = {.used = sizeof(union catalog_entry)};
    pack_entry(&measure, table, original);
    union catalog_entry *copy = malloc(measure.used);
    if (copy)
        *copy = pack_entry(&(struct packer){(char *)copy, sizeof *copy}, table, original);
    return copy;
}

static struct process_info pack_process(struct packer *packer, const struct process_info *original)
{
    struct process_info copy = *original;
    const char *argv[CATALOG_MAX_ARGUMENTS + 1] = {0};
    copy.argc = min_u64(copy.argc, CATALOG_MAX_ARGUMENTS);
    for (uint32_t i = 0; i < copy.argc; i++)
        argv[i] = pack_text(packer, copy.argv[i]);
    copy.argv = pack(packer, argv, (copy.argc + 1) * sizeof *argv);
    const char **texts[] = {&copy.host, &copy.role, &copy.job, &copy.run, &copy.pool, &copy.cwd};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = pack_text(packer, *texts[i]);
    return copy;
}

bool catalog_set_process(struct catalog *catalog, const struct process_info *process)
{
    struct packer measure = {.used = sizeof *process};
    pack_process(&measure, process);
    struct process_info *copy = malloc(measure.used);
    if (!copy)
        return false;
    *copy = pack_process(&(struct packer){(char *)copy, sizeof *copy}, process);
    free((void *)catalog->process);
    catalog->process = copy;
    return true;
}
