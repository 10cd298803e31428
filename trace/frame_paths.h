/* Shortens and classifies the paths of stack frames. Results point into the argument. */
#pragma once

#include "trace/catalog.h"

#define NO_STACK_NAME "(no stack)"

/* Without the process's working folder, if the path is beneath it. */
const char *relative_path(const struct catalog *catalog, const char *path);

/* From the package's name on, for a file of an installed Python package. */
const char *short_path(const char *path);

/* Whether it is the shim, the driver or the CUDA runtime, which every allocation goes through. */
bool is_cuda_module(const char *path);
