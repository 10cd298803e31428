/* A stand-in for nvidia-smi that answers one query: a device's free memory, in MiB. */
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

int nvmlDeviceGetHandleByUUID(const char *uuid, uintptr_t *out);
int nvmlDeviceGetMemoryInfo(uintptr_t handle, void *out);

int main(int count, char **words)
{
    if (count != 5 || strcmp(words[1], "--query-gpu=memory.free") != 0 ||
        strcmp(words[2], "--format=csv,noheader,nounits") != 0 || strcmp(words[3], "-i") != 0)
        return 2;
    uintptr_t device;
    uint64_t total_free_used[3];
    if (cuInit(0) || nvmlDeviceGetHandleByUUID(words[4], &device))
        return puts("No devices were found"), 6;
    if (nvmlDeviceGetMemoryInfo(device, total_free_used))
        return puts("[N/A]"), 0;
    printf("%u\n", (unsigned)(total_free_used[1] >> 20));
    return 0;
}
