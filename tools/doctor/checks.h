/* What `mempool doctor` finds out, mostly by trying it. */
#pragma once

#include "tools/alloc.h"

enum verdict {
    VERDICT_OK,
    VERDICT_ABSENT,  /* something optional isn't installed */
    VERDICT_SKIPPED, /* an earlier check failed */
    VERDICT_PROBLEM,
};

struct finding {
    const char *check;
    enum verdict verdict;
    char *detail;       /* the caller frees it */
    const char *remedy; /* NULL if there is nothing to do */
};

typedef ARRAY_OF(struct finding) findings;

findings run_checks(const char *python);
