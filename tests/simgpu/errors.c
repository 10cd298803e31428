/* The names and texts of the statuses that the simulated driver returns. */
#include "tests/simgpu/sim.h"

#define ERROR(name, text)                            \
    {                                                \
        CUDA_ERROR_##name, "CUDA_ERROR_" #name, text \
    }

static const struct {
    CUresult status;
    const char *name, *text;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "initialization error"),
    ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(MAP_FAILED, "mapping of buffer object failed"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "peer access is not supported between these two devices"),
    ERROR(FILE_NOT_FOUND, "file not found"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    ERROR(NOT_FOUND, "named symbol not found"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR(PEER_ACCESS_NOT_ENABLED, "peer access has not been enabled"),
    ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the memory range is already mapped"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "not a registered memory region"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "operation failed due to a previous error during capture"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture was not initiated in this stream"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture was begun by another thread"),
    ERROR(UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult status, bool by_name, const char **out)
{
    *out = NULL;
    for (size_t i = 0; i < COUNT_OF(errors); i++)
        if (errors[i].status == status)
            *out = by_name ? errors[i].name : errors[i].text;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

VARIANT(cuGetErrorName, 6000, describe, (status, true, out), CUresult status, const char **out)
VARIANT(cuGetErrorString, 6000, describe, (status, false, out), CUresult status, const char **out)
