/* A minimal CUDA program, which `mempool doctor` runs as a child, with and without the shim. */
#pragma once

#include <stdbool.h>

enum { PROBE_BYTES = 1234567 }; /* a size that nothing else asks for */

/* Allocates and frees PROBE_BYTES on the first device. Prints one line on stdout: the driver and
 * its devices, or what went wrong. */
bool driver_probe(void);
