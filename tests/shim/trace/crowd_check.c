/* usage: crowd_check TRACE
 * Reads crowd's trace, from a file or a pipe. Fails on an event that is missing or out of order;
 * prints the numbers of allocations and frees.
 *
 * It picks the numbers out of each line itself. The real reader takes a pipe in large gulps, and on
 * a busy machine the pauses between them look like stalled storage. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/addr_map.h"
#include "tests/shim/trace/crowd.h"

static struct addr_map live_sizes, made_by_thread;
static uint64_t allocs, frees;

static uint64_t number_after(const char *line, const char *key)
{
    const char *at = strstr(line, key);
    return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

static bool is_kind(const char *line, const char *quoted_kind)
{
    return strncmp(line + strlen("{\"ev\":"), quoted_kind, strlen(quoted_kind)) == 0;
}

static const char *fault_in(const char *line)
{
    uint64_t addr = number_after(line, "\"addr\":"), size = number_after(line, "\"size\":");
    uint64_t *live_size = addr_map_get(&live_sizes, addr);
    if (is_kind(line, "\"alloc\"")) {
        if (live_size)
            return "an address was reused before its free";
        allocs++;
        *(uint64_t *)addr_map_put(&live_sizes, addr) = size;
        uint64_t *made = addr_map_put(&made_by_thread, number_after(line, "\"tid\":"));
        return size == crowd_size((*made)++) ? NULL : "a thread's events are out of order";
    }
    if (is_kind(line, "\"free\"")) {
        if (!live_size || *live_size != size)
            return "a block was freed before its allocation";
        frees++;
        addr_map_remove(&live_sizes, live_size);
    }
    return is_kind(line, "\"gap\"") ? "events were left out" : NULL;
}

int main(int argc, char **argv)
{
    static char *line;
    size_t capacity = 0;
    live_sizes = made_by_thread = ADDR_MAP_OF(uint64_t);
    if (argc != 2 || !freopen(argv[1], "r", stdin))
        return 2;
    while (getline(&line, &capacity, stdin) > 0) {
        const char *fault = fault_in(line);
        if (fault) {
            fprintf(stderr, "%s: %s", fault, line);
            return 1;
        }
    }
    printf("%" PRIu64 " %" PRIu64 "\n", allocs, frees);
    return 0;
}
