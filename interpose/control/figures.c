#include "interpose/control/figures.h"

#include <errno.h>
#include <stdlib.h>

#include "interpose/core/state/device.h"
#include "interpose/pause/pause.h"
#include "interpose/process/lock.h"
#include "trace/live/figures.h"
#include "trace/record/recorder.h"

void figures_answer(int device, const struct control_request *request, struct control_reply *reply,
                    struct control_fds *fds)
{
    (void)request;
    reply->figures.device = device;
    reply->figures.state = pause_state();
    reply->figures.moved_bytes = pause_moved_bytes(device);
    struct live_figures *figures;
    if (recorder_figures(device, &figures)) {
        reply->error = figures ? control_attach(fds, figures, sizeof *figures) : EBUSY;
        free(figures);
        return;
    }
    if (!pause_exclude()) {
        reply->figures.held_bytes = reply->figures.moved_bytes;
        return;
    }
    shim_lock();
    reply->figures.held_bytes = devices[device].held_bytes;
    reply->figures.cached_bytes = devices[device].budget.cached_bytes;
    shim_unlock();
    pause_allow();
}
