/* One running process on one GPU, as a survey (survey.h) last found it. Call from the main thread.
 */
#pragma once

#include "tools/live/sample.h"

enum monitored_state {
    MONITORED_ASKED, /* and has yet to answer; survey_wait with no deadline leaves none so */
    MONITORED_ANSWERED,
    MONITORED_STOPPED, /* by a signal or a debugger */
    MONITORED_SILENT,
    MONITORED_EXITED, /* it is dropped by the next survey_ask */
    MONITORED_OTHER_VERSION,
    MONITORED_FAILED, /* see `error` */
};

struct monitored {
    struct control_address address;
    uint32_t pid;               /* 0 if it has none in our pid namespace */
    char name[LIVE_NAME_BYTES]; /* of its program; not safe to print */
    enum monitored_state state;
    int error;
    struct sample sample; /* empty unless MONITORED_ANSWERED: an old one would pass for new */

    /* The survey's own. */
    int fd; /* of the request that it hasn't answered; or -1 */
    uint64_t asked_ns;
};

int monitored_by_pid(const void *a, const void *b); /* for ARRAY_SORT */

/* "running", "paused", "stopped", "no_answer", "exited" and so on. */
const char *monitored_state_word(const struct monitored *process);

/* Its pid; or "NAMESPACE:PID" if it has none here. */
struct short_text monitored_pid_text(const struct monitored *process);

/* NULL unless it has answered, with the trace on. */
static inline const struct sample *monitored_traced(const struct monitored *process)
{
    return process->sample.is_traced ? &process->sample : NULL;
}

/* It has answered, and is neither paused nor asleep. */
bool monitored_is_running(const struct monitored *process);
