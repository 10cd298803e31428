#include "tools/live/interrupt.h"

#include <signal.h>
#include <time.h>

#include "base/macros.h"
#include "base/units.h"

static volatile sig_atomic_t interrupted;

static void note_signal(int number)
{
    (void)number;
    interrupted = true;
}

void interrupt_catch(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGWINCH); /* ncurses handles it */
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        sigaddset(&blocked, numbers[i]);
        if (signal(numbers[i], note_signal) == SIG_IGN) /* as under nohup */
            signal(numbers[i], SIG_IGN);
    }
    sigprocmask(SIG_BLOCK, &blocked, NULL);
}

bool interrupt_has_come(void)
{
    return interrupted;
}

void interrupt_poll(struct pollfd *fds, nfds_t count, uint64_t timeout_ns)
{
    struct timespec timeout = {(time_t)(timeout_ns / NS_PER_S), (long)(timeout_ns % NS_PER_S)};
    sigset_t none;
    sigemptyset(&none);
    ppoll(fds, count, &timeout, &none);
}
