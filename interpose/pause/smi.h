/* Asks nvidia-smi how much of a GPU is free. A checkpointed process can't ask CUDA, and NVIDIA
 * doesn't say that NVML works in one, so another process has to. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* False if it is missing, fails, gives no figure or takes too long. */
bool smi_free_bytes(const uint8_t uuid[16], uint64_t *bytes);
