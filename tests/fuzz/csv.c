/* libFuzzer on the CSV reader, and on a replay of whatever it accepts. */
#include <stdlib.h>

#include "base/units.h"
#include "tools/replay/simulate.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *file = fmemopen((void *)data, size, "r");
    if (!file)
        return 0;
    sequence_list sequences = {0};
    if (sequences_from_csv(&sequences, file, "input")) {
        struct options options = options_default();
        options.limit_bytes = GIB;
        for (options.pool = 0; options.pool < POOL_KINDS; options.pool++) {
            struct outcome outcome = simulate(sequences.items, &options);
            if (outcome.peak_held_bytes < outcome.peak_live_bytes || outcome.peak_held_bytes > GIB)
                abort();
        }
    }
    sequences_clear(&sequences);
    fclose(file);
    return 0;
}
