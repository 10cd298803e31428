/* Finds our wrapper for a driver function, for dlsym and cuGetProcAddress. Any thread may call. */
#pragma once

struct hook {
    const char *name;
    void *wrapper;
    void *const *real;      /* in `driver` */
    void *const *unwrapped; /* in `driver_unwrapped` */
};

const struct hook *hook_named(const char *name);

/* The wrapper for a function that the driver returned; anything else comes back as it is. */
void *hook_for_function(void *function);
