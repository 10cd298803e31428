/* The calls behind tools/python/mempool/notebook.py. They are not part of mempool.h. None starts
 * the shim in a process that hasn't used CUDA. Any thread may call. */
#include "base/macros.h"
#include "interpose/process/process.h"
#include "interpose/stacks/python/cells.h"
#include "trace/record/recorder.h"

EXPORT void mempool_name_cell_v1(const char *file, uint32_t number);
EXPORT bool mempool_locate_trace_v1(char *path, uint64_t *now_ns);

void mempool_name_cell_v1(const char *file, uint32_t number)
{
    cells_add(file, number);
}

bool mempool_locate_trace_v1(char *path, uint64_t *now_ns)
{
    *now_ns = 0;
    return process_is_active() && recorder_locate(path, now_ns);
}
