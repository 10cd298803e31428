/* Declares the handler of each HOOKED row of driver/calls.h. The wrap_*.c files define them. */
#pragma once

#include "interpose/cuda/arguments.h"
#include "interpose/cuda/driver/driver.h"

/* A handler takes the driver's function, then the call's arguments. */
#define DECLARE_HANDLER(symbol, handler, ...) \
    CUresult handler(LIST(CUresult (*)(__VA_ARGS__), __VA_ARGS__));
/* NOLINTNEXTLINE(readability-redundant-declaration): versions of a call share a handler */
DRIVER_CALLS(DECLARE_HANDLER, SKIP_ROW, SKIP_ROW, SKIP_ROW)

/* The type of the driver's `symbol`, for a handler's first parameter. */
#define REAL(symbol) __typeof__(driver.symbol)
