/* Says which sites' allocations the step detector (pool/steps/repeat.h) looks at, and what it needs
 * to know of each. Keeps no state; any thread may call. */
#pragma once

#include "trace/read/reader.h"

struct step_site {
    uint64_t origin; /* from stack_origin */
    bool watched;    /* the detector sees its allocations */
    bool backward;
    bool captured; /* into a CUDA graph, whose replays allocate nothing */
    bool builds;   /* its stack makes, moves or loads a model, or imports a package */
    bool of_loop;  /* the program's own code, outside the model and the optimizer */
};

/* By site, for a trace that has been read to its end. The caller frees them. */
struct step_site *step_sites_of(const struct trace *trace);

/* Whether a PyTorch model has been called too few times for anything but its layers to repeat. */
bool step_sites_show_few_passes(const struct trace *trace, const struct step_site *step_sites);

/* The same for stacks that are one call site. Of a Python stack only the Python frames count, since
 * whether it has a native part depends on the block's size. */
uint64_t stack_origin(const struct catalog *catalog, uint32_t stack);
