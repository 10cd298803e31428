#include "interpose/process/entry.h"

atomic_uint entry_flags = ENTRY_DRIVER_UNKNOWN;
_Atomic enum pause_reason entry_obstacle;
