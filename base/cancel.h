/* Disables pthread cancellation, so that the shim's I/O on a program's thread never triggers it. */
#pragma once

#include <pthread.h>

static inline int cancellation_hold(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void cancellation_restore(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

/* For the rest of the enclosing block. */
#define HOLD_CANCELLATION() \
    __attribute__((cleanup(cancellation_restore), unused)) int cancel_state_ = cancellation_hold()
