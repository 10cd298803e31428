/* libFuzzer on the trace reader. Whatever it accepts must leave a ledger that adds up, and must go
 * through the analyses. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/analysis/leaks/leaks.h"
#include "tools/analysis/spikes/spikes.h"

static void check_sums(const struct ledger *ledger)
{
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        for (int level = 0; level < LEVELS; level++) {
            uint64_t by_owner[OWNERS], total = 0;
            ledger_owner_bytes(ledger, account, level, by_owner);
            for (int owner = 0; owner < OWNERS; owner++)
                total += by_owner[owner];
            if (total != account->bytes[level] || total > account_peak(account, level))
                abort();
        }
    }
}

static void analyse(struct reading *reading)
{
    struct history *history = history_read(reading);
    if (!reading->failed)
        check_sums(reading->trace.ledger);
    struct spikes spikes = spikes_find(reading, history);
    struct leaks leaks = leaks_find(reading, history, true);
    spikes_clear(&spikes);
    leaks_clear(&leaks);
    history_free(history);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("input", 0);
    if (fd < 0 || write(fd, data, size) != (ssize_t)size)
        abort();
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    struct process process = {.path = path};
    struct reading reading = {.process = &process};
    reading.stack_lines = reading.frame_lines = reading.line_roles = ADDR_MAP_OF(void *);
    reading.reader = reader_open(path, &reading.trace, 1, &reading.error);
    if (reading.reader) {
        process.info = reading.trace.catalog.process;
        analyse(&reading);
        trace_clear(&reading.trace);
        addr_map_clear(&reading.stack_lines);
        addr_map_clear(&reading.frame_lines);
        addr_map_clear(&reading.line_roles);
    }
    close(fd);
    return 0;
}
