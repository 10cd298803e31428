/* Copies chunks between the device and pageable host memory at the speed of the link. Pinning all
 * of that memory would take longer than the copy, so several threads stage it through small pinned
 * buffers. The caller keeps the device idle and the context alive. Takes no lock. */
#pragma once

#include "interpose/cuda/driver/driver.h"

struct host_copy {
    uint64_t addr, bytes; /* of a chunk */
    char *host;
};

enum direction { TO_HOST, TO_DEVICE };

/* The context of the chunks is current. Returns when every byte has arrived, or with the first
 * error. Copying to the host fails with TRANSFER_HOST_FULL if the host runs short meanwhile. */
CUresult transfer(const struct host_copy *copies, size_t count, enum direction direction);

#define TRANSFER_HOST_FULL CUDA_ERROR_OPERATING_SYSTEM
