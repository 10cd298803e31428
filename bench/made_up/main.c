/* make_trace: writes the trace of a made-up job to stdout. shapes.h says what each counts. */
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "bench/made_up/job.h"
#include "bench/made_up/shapes.h"

static const struct {
    const char *name;
    void (*write)(uint64_t count);
} shapes[] = {
    {"training", shape_training}, {"devices", shape_devices},     {"stacks", shape_stacks},
    {"deep", shape_deep},         {"live", shape_live},           {"steps", shape_steps},
    {"failures", shape_failures}, {"summaries", shape_summaries}, {"libraries", shape_libraries},
    {"segments", shape_segments}, {"crowded", shape_crowded},     {"long_steps", shape_long_steps},
};

int main(int argc, char **argv)
{
    uint64_t count = 0, rank = 0;
    bool valid =
        (argc == 3 || (argc == 4 && parse_count(argv[3], &rank))) && parse_count(argv[2], &count);
    for (size_t i = 0; valid && i < COUNT_OF(shapes); i++) {
        if (strcmp(shapes[i].name, argv[1]) != 0)
            continue;
        job_begin(rank);
        shapes[i].write(count);
        job_end();
        return 0;
    }
    fputs("usage: make_trace SHAPE COUNT [RANK]; see bench/made_up/shapes.h\n", stderr);
    return 2;
}
