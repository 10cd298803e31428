/* Kernel and graph launches. A kernel's first launch may load its module or grow local memory, so
 * it can run out of memory. It then hasn't run, and is safe to retry. */
#include "interpose/core/state/order.h"
#include "interpose/cuda/handlers.h"
#include "interpose/memory/driver_memory.h"
#include "interpose/memory/driver_pools.h"
#include "interpose/process/process.h"
#include "interpose/swap/swap.h"

/* A launch can need memory that loading the same kernel didn't, so it is measured apart. */
#define LAUNCHING(kernel, parameters, extra, call) \
    (order_before_launch(),                        \
     MEASURING(FIRST_USE(~(uintptr_t)(kernel)),    \
               SUBMITTING(work_of_launch(kernel, parameters, extra), call)))

CUresult hooked_launch(REAL(cuLaunchKernel) real, CUfunction kernel, unsigned grid_x,
                       unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                       unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                       void **extra)
{
    return LAUNCHING(kernel, parameters, extra,
                     real(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                          stream, parameters, extra));
}

CUresult hooked_launch_ex(REAL(cuLaunchKernelEx) real, const CUlaunchConfig *config,
                          CUfunction kernel, void **parameters, void **extra)
{
    return LAUNCHING(kernel, parameters, extra, real(config, kernel, parameters, extra));
}

CUresult hooked_launch_cooperative(REAL(cuLaunchCooperativeKernel) real, CUfunction kernel,
                                   unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z,
                                   unsigned shared_bytes, CUstream stream, void **parameters)
{
    return LAUNCHING(kernel, parameters, NULL,
                     real(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                          stream, parameters));
}

/* For a launch whose kernels and parameters we can't read. */
#define LAUNCHING_OPAQUE(call) \
    (order_before_launch(), RETRYING(SOME_DEVICE, SUBMITTING(OPAQUE_WORK, call)))

#define DEFINE_OLD_LAUNCH(unused, symbol, no_work, ...)                  \
    CUresult hooked_##symbol(REAL(symbol) real, PARAMETERS(__VA_ARGS__)) \
    {                                                                    \
        return LAUNCHING_OPAQUE(real(ARGUMENTS(__VA_ARGS__)));           \
    }
OLD_LAUNCH_CALLS(DEFINE_OLD_LAUNCH, )

CUresult hooked_graph_launch(REAL(cuGraphLaunch) real, CUgraphExec graph, CUstream stream)
{
    if (!driver_pools_have_graphs)
        driver_pools_have_graphs = true;
    CUresult status = LAUNCHING_OPAQUE(real(graph, stream));
    if (status == CUDA_SUCCESS && process_is_active())
        driver_pools_poll_graphs(device_current());
    return status;
}
