/* libFuzzer on the reader of PyTorch's snapshots. Whatever it accepts must become a trace in which
 * every free has its allocation. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/import/import.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("input", 0);
    FILE *translation = fdopen(memfd_create("trace", 0), "w");
    if (fd < 0 || !translation || write(fd, data, size) != (ssize_t)size)
        abort();
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    struct read_error error;
    if (import_snapshot(path, "rank1.pickle", translation, &error)) {
        snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(translation));
        struct trace trace;
        struct reader *reader = reader_open(path, &trace, 1, &error);
        enum item_kind kind = reader ? ITEM_EVENT : ITEM_ERROR;
        for (struct item item; kind > ITEM_END;)
            kind = reader_next(reader, &item, &error);
        if (kind == ITEM_ERROR || trace.ledger->unmatched)
            abort();
        reader_close(reader);
        trace_clear(&trace);
    }
    fclose(translation);
    close(fd);
    return 0;
}
