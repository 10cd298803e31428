/* Reaches the driver as the CUDA runtime does, without being linked to it, in every way there is.
 * Prints each way with the size that it allocated. `loader PLUGIN` checks dlsym instead. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdbool.h>

#include "tests/shim/processes/check.h"

typedef CUresult (*old_look_up)(const char *, void **, int, cuuint64_t);
typedef typeof(&cuGetProcAddress) new_look_up;

enum { VERSION = 12000, FIRST_SIZE = 1001 };

static void *driver;

#define FROM_DRIVER(function, symbol) ((typeof(&(function)))dlsym(driver, symbol))

/* The free goes another way than the allocation, so both ways must lead to one pool. */
static void allocate_with(const char *way, void *function)
{
    static size_t size = FIRST_SIZE;
    CUdeviceptr block;
    CHECK(function);
    OK(((typeof(&cuMemAlloc))function)(&block, size));
    OK(FROM_DRIVER(cuMemFree, "cuMemFree_v2")(block));
    printf("%s %zu\n", way, size++);
}

static void *ask_old(void *look_up, const char *name, int version)
{
    void *function;
    OK(((old_look_up)look_up)(name, &function, version, 0));
    return function;
}

static void *ask_new(void *look_up, const char *name, int version, bool per_thread)
{
    void *function;
    cuuint64_t flags = per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    OK(((new_look_up)look_up)(name, &function, version, flags, NULL));
    return function;
}

static void allocate_in_every_way(void)
{
    void *old = dlsym(driver, "cuGetProcAddress"), *new = dlsym(driver, "cuGetProcAddress_v2");
    allocate_with("dlsym", dlsym(driver, "cuMemAlloc_v2"));
    allocate_with("old-abi", ask_old(old, "cuMemAlloc", VERSION));
    allocate_with("new-abi", ask_new(new, "cuMemAlloc", VERSION, false));
    allocate_with("per-thread", ask_new(new, "cuMemAlloc", VERSION, true));
    allocate_with("new-through-old",
                  ask_new(ask_old(old, "cuGetProcAddress", VERSION), "cuMemAlloc", VERSION, false));
    allocate_with("old-through-new",
                  ask_old(ask_new(new, "cuGetProcAddress", 11030, false), "cuMemAlloc", VERSION));
    CHECK(dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL));
    allocate_with("default", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    allocate_with("next", dlsym(RTLD_NEXT, "cuMemAlloc_v2"));
}

static void use_driver(void)
{
    CUcontext ctx;
    OK(FROM_DRIVER(cuInit, "cuInit")(0));
    OK(FROM_DRIVER(cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain")(&ctx, 0));
    OK(FROM_DRIVER(cuCtxSetCurrent, "cuCtxSetCurrent")(ctx));
    allocate_in_every_way();

    int version;
    OK(FROM_DRIVER(cuDriverGetVersion, "cuDriverGetVersion")(&version));
    CHECK((dlsym(driver, "cuCtxSynchronize_v2") != NULL) == (version >= 13000));
}

static void check_dlsym(const char *plugin_path)
{
    void *plugin = dlopen(plugin_path, RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin);
    bool (*finds_the_right_symbols)(void) = dlsym(plugin, "plugin_finds_the_right_symbols");
    CHECK(!dlerror() && finds_the_right_symbols());
    CHECK(!dlsym(RTLD_DEFAULT, "plugin_finds_the_right_symbols") && dlerror());
    CHECK(!dlsym(plugin, "cuMemAlloc_v2") && dlerror());
}

int main(int count, char **arguments)
{
    /* Some programs learn whether CUDA is there by asking for one of its calls. */
    CHECK(!dlsym(RTLD_DEFAULT, "cuInit") && !dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    CHECK(!dlsym(dlopen(NULL, RTLD_NOW), "cuInit")); /* Python's ctypes.CDLL(None) */
    dlerror();
    if (count > 1)
        check_dlsym(arguments[1]);
    else if ((driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)))
        use_driver();
    else
        puts("no driver");
    return 0;
}
