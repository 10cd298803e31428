/* For test programs that stop at their first failure. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            _Exit(1);                                                               \
        }                                                                           \
    } while (0)

#define OK(call) CHECK((call) == CUDA_SUCCESS)
