#include "tools/report/page.h"

#include <stdlib.h>
#include <string.h>

#include "tools/report/data.h"

enum {
    DATA_BYTES = 9 * 1000 * 1000, /* so that the file is under 10 MB */
    RUN_SAMPLES = 1 << 17,        /* about what fits in that, over all timelines */
};

/* REPORT_PAGE is the file that tools/report.mk joins from tools/report/page/. */
__asm__(".pushsection .rodata\n"
        "report_page:\n"
        ".incbin \"" REPORT_PAGE "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char report_page[] __attribute__((visibility("hidden")));

static const char data_marker[] = "\"@data\"";

static size_t samples_within(const struct run_report *report, size_t limit)
{
    size_t samples = 0;
    for (size_t i = 0; i < report->stats.processes.count; i++)
        if (report->processes[i].detail)
            FOR_EACH (memory, &report->processes[i].detail->memories)
                samples += min_u64((*memory)->by_owner.samples.count, limit);
    return samples;
}

/* In a script element only "<" can end the text, and in JSON it only occurs inside strings. */
static int write_escaped(const char *json, size_t size, void *file)
{
    for (const char *at = json; at < json + size; at++) {
        if (*at == '<')
            fputs_unlocked("\\u003c", file);
        else
            putc_unlocked(*at, file);
    }
    return 0;
}

static char *encode(struct run_report *report, size_t limit, size_t *size)
{
    char *text;
    FILE *stream = must(open_memstream(&text, size));
    json_t *data = run_report_json(report, limit);
    bool written = json_dump_callback(data, write_escaped, stream, JSON_COMPACT) == 0;
    json_decref(data);
    return must(fclose(stream) == 0 && written ? text : NULL);
}

bool page_print(FILE *file, void *report)
{
    size_t limit = TIMELINE_SAMPLES, size;
    while (limit > FEWEST_SAMPLES && samples_within(report, limit) > RUN_SAMPLES)
        limit /= 2;
    char *data = encode(report, limit, &size);
    while (limit > FEWEST_SAMPLES && size > DATA_BYTES) {
        free(data);
        limit /= 2;
        data = encode(report, limit, &size);
    }
    const char *marker = strstr(report_page, data_marker);
    fwrite(report_page, 1, marker - report_page, file);
    fwrite(data, 1, size, file);
    fputs(marker + strlen(data_marker), file);
    free(data);
    return true;
}
