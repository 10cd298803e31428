/* Asks every running process under the shim for its live figures, all at once, and again and again.
 * A process that is stopped, stuck or dies holds up no other. Call from the main thread.
 *
 *     survey_ask(&survey);
 *     survey_wait(&survey, UINT64_MAX);
 */
#pragma once

#include "tools/live/monitored.h"

struct survey {
    ARRAY_OF(struct monitored) all; /* no two have the same pid and GPU; the caller may sort it */
    ARRAY_OF(uint32_t) pids;        /* those to ask; empty for all */
    uint64_t timeout_ns;
};

#define SURVEY_DEFAULT_TIMEOUT_NS NS_PER_S
#define SURVEY_SHORTEST_PERIOD_NS (100 * NS_PER_MS)

/* The flag that sets `timeout_ns`. */
#define SURVEY_TIMEOUT_FLAG(survey)                                      \
    {                                                                    \
        "timeout", 0, ARGUMENT_DURATION, &(survey).timeout_ns,           \
            .help = "how long a process may take to answer (default 1s)" \
    }

/* Takes the pids from the operands. False after one line on stderr. `period_ns` is --every. */
bool survey_open(struct survey *survey, const char *command, const struct invocation *invocation,
                 uint64_t period_ns);
void survey_close(struct survey *survey);

/* Finds new processes, and sends each a request unless it has yet to answer the last. */
void survey_ask(struct survey *survey);

/* Until every process has answered or had its time, or the deadline or an interrupt. */
void survey_wait(struct survey *survey, uint64_t deadline_ns);

/* Waits for one thing: an answer, the deadline, a signal, or input on `wake_fd` if that isn't -1.
 * Returns that descriptor's poll events. */
int survey_poll(struct survey *survey, uint64_t deadline_ns, int wake_fd);

/* False, after a line on stderr for each, if some pid that was named has no socket. */
bool survey_found_all(const struct survey *survey);
