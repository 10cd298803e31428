/* The moment at which a process took most of a device, as nvidia-smi counts it: its blocks, all
 * caches, and the driver's own memory. That need not be when most was in use. */
#pragma once

#include "tools/runs/lines.h"
#include "trace/oom/breakdown.h"

struct process_peak {
    struct moment moment;
    struct breakdown breakdown;
    line_amounts lines; /* of blocks and of the driver's memory, each with its `what`; ranked */
    bool is_elsewhere;  /* it was clearly larger than at the peak in use */
    bool is_notable;    /* that, or modules, streams and the like were a large part of it */
};

/* All zeros unless the account is a device's own memory. The caller frees `lines.items`. */
struct process_peak process_peak_find(struct reading *reading, const struct account *account);

/* "The whole process peaked at ...", with its largest part. The caller frees it. */
char *process_peak_sentence(const struct process_peak *peak, const char *place);
