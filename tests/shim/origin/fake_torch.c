/* PyTorch's operators, and its autograd engine with a thread for the device. */
#include <pthread.h>
#include <stdbool.h>

#include "tests/shim/origin/device.h"
#include "tests/shim/origin/fake_torch.h"

#define NAMED(symbol) __asm__(symbol) __attribute__((noinline, used))

struct pass {
    size_t gradient_bytes;
    void (*hook)(void);
};

struct tensor_vector {
    uintptr_t begin, end, capacity_end;
};

static void run_conv_plan(size_t size) NAMED("_ZN2at6native13run_conv_planEP12cudnnContext");
static void new_workspace(size_t size) NAMED("_ZN2at4cuda15getNewWorkspaceEv");
static void apply_node(size_t size)
    NAMED("_ZN5torch8autograd9generated12MulBackward05applyEOSt6vectorIN2at6TensorESaIS5_EE");
static void evaluate(const struct pass *pass)
    NAMED("_ZN5torch8autograd6Engine17evaluate_functionEv");
static void *thread_init(void *pass) NAMED("_ZN5torch8autograd6Engine11thread_initEi");
EXPORT struct tensor_vector execute(void *engine, const void *roots, const void *inputs, bool keep,
                                    bool create, bool accumulate, const struct pass *pass)
    NAMED("_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaI"
          "S3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_");

EXPORT NOINLINE void *empty(size_t size)
{
    return allocator_take(size);
}

static void run_conv_plan(size_t size)
{
    allocator_give(allocator_take(size), size);
    empty(size + 1);
}

static void new_workspace(size_t size)
{
    allocator_take(size);
}

EXPORT void convolve(size_t size)
{
    run_conv_plan(size);
}

EXPORT void multiply(size_t size)
{
    new_workspace(size);
}

static NOINLINE void connect_peers(size_t size)
{
    allocate_and_free(size);
}

EXPORT void ncclCommInitRank(size_t size)
{
    connect_peers(size);
}

static void apply_node(size_t size)
{
    empty(size);
}

static void evaluate(const struct pass *pass)
{
    pass->hook();
    apply_node(pass->gradient_bytes);
}

static void *thread_init(void *pass)
{
    use_device();
    evaluate(pass);
    return NULL;
}

struct tensor_vector execute(void *engine, const void *roots, const void *inputs, bool keep,
                             bool create, bool accumulate, const struct pass *pass)
{
    pthread_t worker;
    pthread_create(&worker, NULL, thread_init, (void *)pass);
    pthread_join(worker, NULL);
    return (struct tensor_vector){(uintptr_t)engine, (uintptr_t)roots + (uintptr_t)inputs,
                                  keep * 4 + create * 2 + accumulate};
}

/* Whether the arguments and the result came through unharmed. */
EXPORT bool backward(size_t gradient_bytes, void (*hook)(void))
{
    struct tensor_vector result = execute((void *)1, (void *)20, (void *)300, true, false, true,
                                          &(struct pass){gradient_bytes, hook});
    return result.begin == 1 && result.end == 320 && result.capacity_end == 5;
}
