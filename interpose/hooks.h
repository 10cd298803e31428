/* The wrappers that the program gets in place of the driver's functions, and their handlers. */
#pragma once

#include "interpose/arguments.h"
#include "interpose/driver.h"

struct hook {
    const char *name;
    void *wrapper;
    void *const *real;      /* in `driver` */
    void *const *unwrapped; /* in `driver_unwrapped` */
};

const struct hook *hook_named(const char *name);

/* The wrapper for a function that the driver returned; anything else comes back as it is. */
void *hook_for_function(void *function);

/* A handler takes the driver's function, then the call's arguments. */
#define DECLARE_HANDLER(symbol, handler, ...) \
    CUresult handler(LIST(CUresult (*)(__VA_ARGS__), __VA_ARGS__));
/* NOLINTNEXTLINE(readability-redundant-declaration): versions of a call share a handler */
DRIVER_CALLS(DECLARE_HANDLER, SKIP_ROW, SKIP_ROW, SKIP_ROW)

/* The type of the driver's `symbol`, for a handler's first parameter. */
#define REAL(symbol) __typeof__(driver.symbol)
