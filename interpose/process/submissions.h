/* A gate in front of every call that puts work on a stream. cuMemFree waits for the device and
 * blocks launches meanwhile, so the service thread may call it only while nothing runs and nothing
 * can start (rule 5, no new way to hang). Any thread may submit; quiesce.h closes the gate.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

/* One word has the calls that are past the gate and haven't returned, whether it is closed, and how
 * many calls have ever passed. */
#define SUBMISSIONS_IN_FLIGHT (SUBMISSIONS_CLOSED - 1)
#define SUBMISSIONS_CLOSED (UINT64_C(1) << 20)
#define SUBMISSION_ENTERS (2 * SUBMISSIONS_CLOSED + 1)

extern HIDDEN struct submissions {
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t word; /* alone, as every launch writes it */
} submissions;

void submissions_wait_at_gate(void);

/* Set under the shim's lock by a pause, before it closes the gate. Threads then wait in this
 * function, for however long, and not for a few seconds at most. */
extern void (*_Atomic submissions_paused_wait)(void);

/* Evaluates `call`, once the gate is open. Call with no lock held. */
#define GATED(call)                                                                                \
    ({                                                                                             \
        if (UNLIKELY(atomic_fetch_add(&submissions.word, SUBMISSION_ENTERS) & SUBMISSIONS_CLOSED)) \
            submissions_wait_at_gate();                                                            \
        __auto_type gated_ = call;                                                                 \
        atomic_fetch_sub(&submissions.word, 1);                                                    \
        gated_;                                                                                    \
    })

/* Take one before a synchronisation. While submissions_none_since says so, it covered all work. */
static inline uint64_t submissions_snapshot(void)
{
    return submissions.word & ~SUBMISSIONS_CLOSED;
}

static inline bool submissions_none_since(uint64_t snapshot)
{
    return !(snapshot & SUBMISSIONS_IN_FLIGHT) && submissions_snapshot() == snapshot;
}

void submissions_close(void);
void submissions_open(void);

/* Whether the gate is closed, and every call that passed it has returned. */
bool submissions_are_stopped(void);

/* Whether a thread is waiting for the gate to open. */
bool submissions_are_waiting(void);

void submissions_atfork_child(void);
