/* Compiled once for each driver that is simulated. */
#include "tests/simgpu/sim.h"

#ifndef SIMULATED_VERSION
#define SIMULATED_VERSION 13000
#endif

const int driver_version = SIMULATED_VERSION;
