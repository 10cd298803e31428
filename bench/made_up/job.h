/* The trace of a made-up job, written to stdout through the shim's own formatter and ledger. There
 * is one job in a process, and one thread. A failure to write ends the process. */
#pragma once

#include "trace/catalog.h"
#include "trace/event.h"
#include "trace/format/summary.h"

/* Its entries are written before the next line that could cite them. */
extern struct catalog job_catalog;

/* The rank seeds job_random. */
void job_begin(uint64_t rank);
void job_end(void);

uint64_t job_random(uint64_t below);

/* Fills in the time and the thread. Events past the count given to job_stop_after are dropped. */
void job_emit(struct event event);
void job_stop_after(uint64_t events);
bool job_has_stopped(void);

/* From the first call on, the trace has summaries in place of events. */
void job_summarise(enum summary_kind kind);

/* `depth` frames of PyTorch's, of which every `user_every`th is `line` of `function` in train.py.
 */
uint32_t job_python(const char *function, uint32_t line, uint32_t depth, uint32_t user_every);

struct tensor {
    uint64_t addr, size;
    int16_t device;
};

/* `like` gives the size and stack, and may give the device, scope and flags. Each tensor has a
 * segment of the next power of two, which is cached once it is free. */
struct tensor job_tensor(struct event like);
void job_drop(struct tensor tensor);
