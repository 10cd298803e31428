/* A program with NVTX ranges of each kind. */
#include <nvtx3/nvToolsExt.h>

#include "tests/shim/origin/device.h"

/* An argument names a profiler after the shim has started, as Nsight's own preload does. */
int main(int argc, char **argv)
{
    if (argc > 1)
        setenv("NVTX_INJECTION64_PATH", argv[1], 1);
    nvtxRangePushA("epoch");
    use_device();
    allocate_and_free(1);

    nvtxRangePushW(L"wide");
    allocate_and_free(2);
    nvtxRangePop();

    nvtxEventAttributes_t range = {.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = "described"};
    nvtxRangePushEx(&range);
    allocate_and_free(3);
    nvtxRangePop();

    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    range.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    range.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    nvtxDomainRangePushEx(domain, &range);
    allocate_and_free(4);
    nvtxDomainRangePop(domain);

    nvtxRangePop();
    nvtxRangePop();
    allocate_and_free(5);
}
