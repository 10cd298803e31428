/* usage: crowd_check TRACE
 * Reads crowd's trace, from a file or a pipe. Fails on an event that is missing or
 * out of order; prints the numbers of allocations and frees. */
#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "tests/shim/trace/crowd.h"
#include "trace/reader.h"

static const char *fault_in(const struct trace *trace, const struct event *event,
                            struct addr_map *made_by_thread)
{
    if (trace->gap_count)
        return "events were left out";
    if (trace->ledger->unmatched)
        return "an address was reused before its free, or freed before its allocation";
    if (event->kind != EVENT_ALLOC)
        return NULL;
    uint64_t *made = addr_map_put(made_by_thread, event->tid);
    return event->size == crowd_size((*made)++) ? NULL : "a thread's events are out of order";
}

int main(int argc, char **argv)
{
    static struct trace trace;
    static struct addr_map made_by_thread;
    struct read_error error;
    struct item item = {0};
    uint64_t counts[EVENT_KINDS] = {0};
    made_by_thread = ADDR_MAP_OF(uint64_t);

    struct reader *reader = argc == 2 ? reader_open(argv[1], &trace, 0, &error) : NULL;
    const char *fault = reader ? NULL : "the trace can't be opened";
    while (!fault && reader_next(reader, &item, &error) > ITEM_END) {
        fault = fault_in(&trace, &item.event, &made_by_thread);
        counts[item.event.kind]++;
    }
    if (!fault && !trace.ended)
        fault = "the trace has no end";
    if (fault)
        log_error("%s", fault);
    if (reader)
        reader_close(reader);
    printf("%" PRIu64 " %" PRIu64 "\n", counts[EVENT_ALLOC], counts[EVENT_FREE]);
    return fault != NULL;
}
