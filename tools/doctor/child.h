/* For `mempool doctor`: runs a small program as a child process, with or without the shim, and
 * reads its trace. It forks, so call it while there is only one thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum child_mode { WITHOUT_SHIM, WITH_SHIM, WITH_AUDIT };

struct child_result {
    bool found;          /* the program exists */
    bool succeeded;      /* it ended with status 0 */
    char last_line[512]; /* of its output; or how it died */

    /* From the trace. */
    bool saw_probe;         /* an allocation of PROBE_BYTES */
    bool saw_python_frames; /* on that allocation */
    bool saw_tensor;
    bool audit_agreed;
};

/* The child gets none of the user's MEMPOOL_* settings, and leaves no file behind. */
struct child_result child_run(enum child_mode mode, const char *const *argv);
