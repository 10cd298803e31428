/* What the detector of steps is told of each site's allocations. */
#pragma once

#include "trace/read/reader.h"

struct voice {
    uint64_t origin;
    bool heard, backward;
    bool builds; /* its stack makes, moves or loads a model, or imports a package */
};

/* By site, for a trace that has been read to its end. The caller frees them. */
struct voice *step_sites_of(const struct trace *trace);

/* The same for stacks that are one call site. Of a Python stack only the Python frames count, since
 * whether it has a native part depends on the block's size. */
uint64_t stack_origin(const struct catalog *catalog, uint32_t stack);
