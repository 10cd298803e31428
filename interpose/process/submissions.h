/* A gate in front of every call that puts work on a stream. cuMemFree waits for the device and
 * blocks launches meanwhile, so the service thread may call it only while nothing runs and nothing
 * can start (rule 5, no new way to hang). Any thread may submit; only that thread closes the gate.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/macros.h"

enum { SUBMISSIONS_CLOSED = 1 << 30 };

/* The calls that are past the gate and haven't returned, plus SUBMISSIONS_CLOSED. */
extern atomic_uint submissions_gate;

void submissions_wait_at_gate(void);

/* Evaluates `call`, once the gate is open. Call with no lock held. */
#define GATED(call)                                                                \
    ({                                                                             \
        if (UNLIKELY(atomic_fetch_add(&submissions_gate, 1) & SUBMISSIONS_CLOSED)) \
            submissions_wait_at_gate();                                            \
        __auto_type gated_ = call;                                                 \
        atomic_fetch_sub(&submissions_gate, 1);                                    \
        gated_;                                                                    \
    })

void submissions_close(void);
void submissions_open(void);

/* Whether the gate is closed, and every call that passed it has returned. */
bool submissions_are_stopped(void);

/* Whether a thread is waiting for the gate to open. */
bool submissions_are_waiting(void);

void submissions_atfork_child(void);
