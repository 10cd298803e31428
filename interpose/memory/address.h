/* Finds the block that an address points into. The driver alone can't say: it still counts a cached
 * block as allocated, and knows only the chunks under an arena. Call with no lock held. */
#pragma once

#include "interpose/cuda/driver/driver.h"

/* The start of the block around `addr`; `addr` itself if there is none. */
CUdeviceptr address_base(CUdeviceptr addr);

/* `addr`, unless the program has freed the block and a pool has cached it: then an address that the
 * driver doesn't know. Pass it to a query, and the driver answers as it would after a real free. */
CUdeviceptr address_unless_freed(CUdeviceptr addr);

/* The same, for a call that takes only cuMemMap's memory. Libraries use those to tell it from
 * cuMemAlloc's, so under `auto` they must fail for an arena block. */
CUdeviceptr address_if_mapped_by_program(CUdeviceptr addr);
