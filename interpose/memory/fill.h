/* MEMPOOL_FILL: writes over a block before the program gets it. Call with no lock held. */
#pragma once

#include "interpose/core/state/context.h"

void fill_block(unsigned source_index, uint64_t addr, uint64_t size);
