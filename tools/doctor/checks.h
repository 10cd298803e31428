/* The checks of `mempool doctor`. Most run a small program and look at its trace (child.h). */
#pragma once

#include "tools/alloc.h"

enum doctor_status {
    DOCTOR_OK,
    DOCTOR_ABSENT,  /* something optional isn't installed */
    DOCTOR_SKIPPED, /* an earlier check failed */
    DOCTOR_PROBLEM,
};

struct doctor_result {
    const char *check;
    enum doctor_status status;
    char *detail;       /* the caller frees it */
    const char *remedy; /* NULL if there is nothing to do */
};

typedef ARRAY_OF(struct doctor_result) doctor_results;

doctor_results doctor_run_checks(const char *python);
