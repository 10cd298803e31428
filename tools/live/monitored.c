#include "tools/live/monitored.h"

#include <stdio.h>
#include <string.h>

#include "base/control/pause.h"

int monitored_by_pid(const void *a, const void *b)
{
    const struct monitored *x = a, *y = b;
    int order = SMALLER_FIRST(x->pid, y->pid);
    order = order ? order : memcmp(x->address.gpu, y->address.gpu, GPU_UUID_BYTES);
    return order ? order : SMALLER_FIRST(x->address.token, y->address.token);
}

const char *monitored_state_word(const struct monitored *process)
{
    static const char *const words[] = {
        [MONITORED_ASKED] = "asked",
        [MONITORED_STOPPED] = "stopped",
        [MONITORED_SILENT] = "no_answer",
        [MONITORED_EXITED] = "exited",
        [MONITORED_OTHER_VERSION] = "other_version",
        [MONITORED_FAILED] = "error",
    };
    return process->state == MONITORED_ANSWERED ? pause_state_words[process->sample.reply.state]
                                                : words[process->state];
}

struct short_text monitored_pid_text(const struct monitored *process)
{
    struct short_text out;
    if (process->pid)
        snprintf(out.text, sizeof out.text, "%u", process->pid);
    else
        snprintf(out.text, sizeof out.text, "%u:%u", process->address.pid_namespace,
                 process->address.pid);
    return out;
}

bool monitored_is_running(const struct monitored *process)
{
    return process->state == MONITORED_ANSWERED && process->sample.reply.state == PAUSE_RUNNING;
}
