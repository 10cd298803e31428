/* Runs a small program as a child, and reads the trace that it leaves. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum trial_mode { TRIAL_PLAIN, TRIAL_SHIM, TRIAL_AUDIT };

struct trial {
    bool found;     /* the program exists */
    bool succeeded; /* it ended with status 0 */
    char said[512]; /* its last line of output, or how it died */

    /* From the trace. */
    bool saw_probe;         /* an allocation of PROBE_BYTES */
    bool saw_python_frames; /* on that allocation */
    bool saw_tensor;
    bool audit_agreed;
};

/* The child gets none of the user's MEMPOOL_* settings, and leaves no file behind. */
struct trial trial_run(enum trial_mode mode, const char *const *argv);
