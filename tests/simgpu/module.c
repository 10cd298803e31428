/* Modules, libraries and launches. No code is compiled: the kernels of kernels.h are known by
 * name, and any other kernel does nothing. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/simgpu/memory.h"
#include "tests/simgpu/queue.h"

enum kernel {
    KERNEL_FILL,
    KERNEL_COPY,
    KERNEL_SPIN,
    KERNEL_HUNGRY,
    KERNEL_THROUGH,
    KERNEL_OTHER,
    KERNELS
};

static const char *const kernel_names[KERNEL_OTHER] = {"test_fill", "test_copy", "test_spin",
                                                       "test_hungry", "test_through"};

struct CUfunc_st {
    struct object object;
    enum kernel kernel;
    CUmodule module;
};

/* A library is a module that belongs to no context, and takes its memory on first use. */
struct CUmod_st {
    struct object object;
    uint64_t bytes;
    bool loaded;
    CUdevice device;
    CUfunction functions[KERNELS];
};

/* What PTX text declares as `.global .b8 name[N]`. */
static uint64_t global_bytes(const char *image)
{
    uint64_t bytes = 0;
    while ((image = strstr(image, ".global .b8 ")) && (image = strchr(image, '[')))
        bytes += strtoull(image + 1, NULL, 10);
    return round_up(bytes, DEVICE_PAGE);
}

static void finish_module(void *object)
{
    CUmodule module = object;
    if (module->loaded)
        device_refund(module->device, module->bytes);
    for (int i = 0; i < KERNELS; i++)
        object_destroy(module->functions[i]);
}

static CUmodule create(CUcontext ctx, const char *image)
{
    CUmodule module = object_create(MODULE, sizeof *module, ctx, finish_module);
    module->bytes = config.module_bytes + global_bytes(image);
    for (int i = 0; i < KERNELS; i++) {
        module->functions[i] = object_create(FUNCTION, sizeof(struct CUfunc_st), NULL, NULL);
        module->functions[i]->kernel = i;
        module->functions[i]->module = module;
    }
    return module;
}

static CUresult ensure_loaded(CUmodule module)
{
    USE_CURRENT_CONTEXT();
    if (!module->loaded) {
        TRY(device_charge(ctx->device, module->bytes));
        module->device = ctx->device;
        module->loaded = true;
    }
    return CUDA_SUCCESS;
}

static CUresult load(CUmodule *out, const void *image)
{
    USE_CURRENT_CONTEXT();
    REQUIRE(out && image);
    CUmodule module = create(ctx, image);
    CUresult status = ensure_loaded(module);
    if (status == CUDA_SUCCESS)
        *out = module;
    else
        object_destroy(module);
    return status;
}

static CUresult unload(void *module)
{
    TRY(object_check(module, MODULE));
    object_destroy(module);
    return CUDA_SUCCESS;
}

static CUresult find_function(CUfunction *out, CUmodule module, const char *name)
{
    TRY(object_check(module, MODULE));
    REQUIRE(out && name);
    enum kernel kernel = 0;
    while (kernel < KERNEL_OTHER && strcmp(name, kernel_names[kernel]) != 0)
        kernel++;
    *out = module->functions[kernel];
    return CUDA_SUCCESS;
}

/* A call that is one expression. */
#define SIMPLE(symbol, since, expression, ...) \
    API(symbol, since, __VA_ARGS__)            \
    {                                          \
        ENTER();                               \
        return expression;                     \
    }

SIMPLE(cuModuleLoadData, 2000, load(out, image), CUmodule *out, const void *image)
SIMPLE(cuModuleLoadDataEx, 2010, load(out, image), CUmodule *out, const void *image, unsigned count,
       CUjit_option *options, void **values)
SIMPLE(cuModuleLoadFatBinary, 2000, load(out, image), CUmodule *out, const void *image)
SIMPLE(cuModuleLoad, 2000, access(path, R_OK) == 0 ? load(out, "") : CUDA_ERROR_FILE_NOT_FOUND,
       CUmodule *out, const char *path)
SIMPLE(cuModuleUnload, 2000, unload(module), CUmodule module)
SIMPLE(cuModuleGetFunction, 2000, find_function(out, module, name), CUfunction *out,
       CUmodule module, const char *name)
SIMPLE(cuLibraryUnload, 12000, unload(library), CUlibrary library)
SIMPLE(cuLibraryGetKernel, 12000, find_function((CUfunction *)out, (CUmodule)library, name),
       CUkernel *out, CUlibrary library, const char *name)

API(cuLibraryLoadData, 12000, CUlibrary *out, const void *image, CUjit_option *jit_options,
    void **jit_values, unsigned jit_count, CUlibraryOption *options, void **values, unsigned count)
{
    ENTER();
    REQUIRE(out && image);
    *out = (CUlibrary)create(NULL, image);
    return CUDA_SUCCESS;
}

API(cuLibraryGetModule, 12000, CUmodule *out, CUlibrary library)
{
    ENTER();
    TRY(object_check(library, MODULE));
    return ensure_loaded(*out = (CUmodule)library);
}

API(cuKernelGetFunction, 12000, CUfunction *out, CUkernel kernel)
{
    ENTER();
    TRY(object_check(kernel, FUNCTION));
    *out = (CUfunction)kernel;
    return ensure_loaded((*out)->module);
}

/* Every parameter of the known kernels is 64 bits wide. */
static CUresult describe_parameter(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    static const size_t counts[KERNELS] = {[KERNEL_FILL] = 4,
                                           [KERNEL_COPY] = 4,
                                           [KERNEL_SPIN] = 1,
                                           [KERNEL_HUNGRY] = 1,
                                           [KERNEL_THROUGH] = 4};
    TRY(object_check(function, FUNCTION));
    REQUIRE(index < counts[function->kernel]);
    *offset = index * sizeof(uint64_t);
    *size = sizeof(uint64_t);
    return CUDA_SUCCESS;
}

SIMPLE(cuFuncGetParamInfo, 12040, describe_parameter(function, index, offset, size),
       CUfunction function, size_t index, size_t *offset, size_t *size)
SIMPLE(cuKernelGetParamInfo, 12040, describe_parameter((CUfunction)kernel, index, offset, size),
       CUkernel kernel, size_t index, size_t *offset, size_t *size)

API(cuFuncGetAttribute, 2020, int *out, CUfunction_attribute attribute, CUfunction function)
{
    ENTER();
    TRY(object_check(function, FUNCTION));
    REQUIRE(out);
    *out = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
    return CUDA_SUCCESS;
}

SIMPLE(cuFuncSetAttribute, 9000, object_check(function, FUNCTION), CUfunction function,
       CUfunction_attribute attribute, int value)
SIMPLE(cuFuncSetCacheConfig, 3000, object_check(function, FUNCTION), CUfunction function,
       CUfunc_cache preference)

static CUresult grow_local_memory(CUcontext ctx)
{
    if (!ctx->has_local_memory) {
        TRY(device_charge(ctx->device, config.launch_bytes));
        ctx->charged_bytes += config.launch_bytes;
        ctx->has_local_memory = true;
        ctx->limits[CU_LIMIT_STACK_SIZE] += 4 * KIB;
    }
    return CUDA_SUCCESS;
}

static CUresult launch(CUfunction function, CUstream stream, void **parameters)
{
    TRY(stream_resolve(&stream));
    TRY(object_check(function, FUNCTION));
    CUcontext ctx = stream->object.ctx, owner = function->module->object.ctx;
    if (owner && owner != ctx)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(ensure_loaded(function->module));

    uint64_t *const *words = (uint64_t *const *)parameters;
    struct operation op = {.kind = OP_MARK};
    if (function->kernel == KERNEL_FILL)
        op = (struct operation){OP_FILL,
                                *words[0],
                                0,
                                *words[2],
                                *words[3],
                                (uint32_t)*words[1],
                                .width = sizeof(uint32_t)};
    else if (function->kernel == KERNEL_COPY)
        op = (struct operation){OP_COPY, *words[0], *words[1], *words[2], .delay_ns = *words[3]};
    else if (function->kernel == KERNEL_THROUGH)
        op = (struct operation){OP_THROUGH, *words[0], 0, *words[2], .delay_ns = *words[3]};
    else if (function->kernel == KERNEL_SPIN)
        op = (struct operation){OP_SPIN, .from = *words[0], .bytes = sizeof(uint32_t)};
    else if (function->kernel == KERNEL_HUNGRY)
        TRY(grow_local_memory(ctx));
    op.is_kernel = true;
    return stream_submit(stream, &op);
}

#define LAUNCH_PARAMETERS                                                                     \
    CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **values

SIMPLE(cuLaunchKernel, 4000, launch(function, stream, values), LAUNCH_PARAMETERS, void **extra)
SIMPLE(cuLaunchKernel_ptsz, 7000, launch(function, OWN(stream), values), LAUNCH_PARAMETERS,
       void **extra)
SIMPLE(cuLaunchCooperativeKernel, 9000, launch(function, stream, values), LAUNCH_PARAMETERS)
SIMPLE(cuLaunchCooperativeKernel_ptsz, 9000, launch(function, OWN(stream), values),
       LAUNCH_PARAMETERS)
SIMPLE(cuLaunchKernelEx, 11060, launch(function, how->hStream, values), const CUlaunchConfig *how,
       CUfunction function, void **values, void **extra)
SIMPLE(cuLaunchKernelEx_ptsz, 11060, launch(function, OWN(how->hStream), values),
       const CUlaunchConfig *how, CUfunction function, void **values, void **extra)
