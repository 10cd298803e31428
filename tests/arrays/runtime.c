/* What CuPy, XLA, TensorFlow, RMM and ONNX Runtime need of NVIDIA's libraries beyond
 * tests/versions/runtime.c, with which this is linked. */
#include <cuda.h>
#include <stdint.h>

int cudaSetDevice(int device);
int cudaGetDevice(int *device);

static void enter(void)
{
    int device;
    cudaGetDevice(&device);
    cudaSetDevice(device);
}

int cudaRuntimeGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return 0;
}

int cudaDeviceGetAttribute(int *out, CUdevice_attribute attribute, int device)
{
    cuInit(0);
    return cuDeviceGetAttribute(out, attribute, device);
}

const char *cudaGetErrorName(CUresult error)
{
    return error == CUDA_ERROR_OUT_OF_MEMORY ? "cudaErrorMemoryAllocation" : "cudaErrorUnknown";
}

int cudaMallocManaged(CUdeviceptr *out, size_t size, unsigned flags)
{
    enter();
    return cuMemAllocManaged(out, size, flags);
}

int cudaMallocAsync(CUdeviceptr *out, size_t size, CUstream stream)
{
    enter();
    return cuMemAllocAsync(out, size, stream);
}

int cudaFreeAsync(CUdeviceptr addr, CUstream stream)
{
    return cuMemFreeAsync(addr, stream);
}

int cudaMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    enter();
    return cuMemcpy(to, from, size);
}

int cudaStreamCreateWithFlags(CUstream *out, unsigned flags)
{
    enter();
    return cuStreamCreate(out, flags);
}

int nvrtcVersion(int *major, int *minor)
{
    *major = CUDA_VERSION / 1000;
    *minor = 0;
    return 0;
}

/* XLA refuses a cuDNN older than the one that it was built with. */
int cudnnGetProperty(int which, int *value)
{
    enum { MAJOR = 9, ANY_MINOR = 99 };
    *value = which == 0 ? MAJOR : ANY_MINOR;
    return 0;
}
