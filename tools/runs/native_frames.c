#include "tools/runs/native_frames.h"

#include <fnmatch.h>
#include <string.h>

#include "tools/symbols.h"
#include "trace/frame_paths.h"

/* From the most useful to name to the least. */
enum frame_kind { USER_NAMED, USER_UNNAMED, LIBRARY, START_UP, CUDA_ITSELF };

static const char *const library_modules[] = {
    "*/libcublas*",   "*/libcudnn*", "*/libcufft*",  "*/libcurand*", "*/libcusolver*",
    "*/libcusparse*", "*/libnccl*",  "*/librmm*",    "*/libdnnl*",   "*/libmkl*",
    "*/libc10*",      "*/libtorch*", "*/libstdc++*", "*-packages/*", NULL};

static const char *const start_up_modules[] = {"*/libc.so*",        "*/libc-*",   "*/ld-linux*",
                                               "*/libpthread[-.]*", "*/libgomp*", NULL};

/* Templates and the static runtime are compiled into the user's own program. */
static const char *const library_files[] = {
    "/usr/include/*",     "*/include/c++/*", "*/cuda*/include/*",
    "*/include/thrust/*", "*/include/cub/*", "*/include/rmm/*",
    "*/include/cccl/*",   "*-packages/*",    NULL};

static const char *const library_functions[] = {"thrust::*", "* thrust::*", "cub::*",   "* cub::*",
                                                "rmm::*",    "std::*",      "* std::*", NULL};

static const char *const runtime_functions[] = {
    "cuda[A-Z]*", "cudaError* cuda[A-Z]*", "cudart::*", "libcudart_static_*", "__cudart*", NULL};

static const char *const interpreter_modules[] = {"*/python", "*/python[23]*", "*/libpython[23]*",
                                                  NULL};

static bool matches(const char *text, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, text, 0) == 0)
            return true;
    return false;
}

static bool starts_programs(const char *module)
{
    const char *name = strrchr(module, '/');
    return matches(module, start_up_modules) || (name && matches(name, interpreter_modules));
}

static enum frame_kind kind_of(const struct named_frame *frame)
{
    if (is_cuda_module(frame->module) ||
        (!*frame->file && matches(frame->function, runtime_functions)))
        return CUDA_ITSELF;
    if (starts_programs(frame->module) || strcmp(frame->function, "_start") == 0)
        return START_UP;
    if (matches(frame->module, library_modules) ||
        (*frame->file ? matches(frame->file, library_files)
                      : matches(frame->function, library_functions)))
        return LIBRARY;
    return *frame->file || *frame->function ? USER_NAMED : USER_UNNAMED;
}

const struct named_frame *user_frame(const named_frames *frames)
{
    const struct named_frame *best = frames->items;
    enum frame_kind best_kind = CUDA_ITSELF;
    FOR_EACH (frame, frames) {
        enum frame_kind kind = kind_of(frame);
        if (kind < best_kind) {
            best = frame;
            best_kind = kind;
        }
    }
    return best;
}

const struct named_frame *user_caller(const named_frames *frames, const struct named_frame *callee)
{
    for (callee++; callee < frames->items + frames->count; callee++)
        if (kind_of(callee) == USER_NAMED)
            return callee;
    return NULL;
}

bool is_interpreter_frame(const struct named_frame *frame)
{
    return kind_of(frame) == START_UP;
}

bool module_may_be_users(const char *path)
{
    struct named_frame frame = {.module = path, .function = "", .file = ""};
    return kind_of(&frame) == USER_UNNAMED;
}

static named_frames name_frames(const struct catalog *catalog, uint32_t stack, bool with_start_up)
{
    const struct native_part *part = catalog_native(catalog, catalog_stack(catalog, stack)->native);
    named_frames frames = {0};
    for (uint32_t i = 0; i < part->depth; i++) {
        const struct native_frame *at = &part->frames[i];
        const struct module_info *module = catalog_module(catalog, at->module);
        if (!with_start_up && starts_programs(module->path))
            continue;
        symbols found = symbols_of_call(module, at->offset);
        FOR_EACH (symbol, &found)
            *ARRAY_PUSH(&frames) =
                (struct named_frame){module->path, symbol->function, symbol->file,
                                     at->offset,   symbol->line,     symbol->lacks_module};
    }
    return frames;
}

named_frames name_native_frames(const struct catalog *catalog, uint32_t stack)
{
    return name_frames(catalog, stack, true);
}

named_frames name_likely_frames(const struct catalog *catalog, uint32_t stack)
{
    named_frames frames = name_frames(catalog, stack, false);
    if (frames.count && kind_of(user_frame(&frames)) < START_UP)
        return frames;
    free(frames.items);
    return name_native_frames(catalog, stack);
}
