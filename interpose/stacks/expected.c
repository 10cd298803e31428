#include "interpose/stacks/expected.h"

#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "interpose/frameworks/abi/cupy.h"
#include "interpose/frameworks/abi/torch.h"
#include "trace/record/notice.h"
#include "trace/record/recorder.h"

#define NAMES(first, second, ...)      \
    {                                  \
        {first, sizeof(first) - 1},    \
        {                              \
            second, sizeof(second) - 1 \
        }                              \
    }
#define ROW(library, lost, ...) {library, lost, NAMES(__VA_ARGS__, "", "")},
static const struct expected_row {
    const char *library, *lost;
    struct {
        const char *start;
        size_t length; /* 0 if the row has one name only */
    } names[2];
} rows[] = {TORCH_EXPECTED(ROW) CUPY_EXPECTED(ROW)};

_Static_assert(COUNT_OF(rows) <= 64, "a bit each");

struct expected expected_of(const char *library)
{
    struct expected expected = {0};
    for (size_t i = 0; library && i < COUNT_OF(rows); i++)
        expected.missing |= (uint64_t)(strcmp(rows[i].library, library) == 0) << i;
    return expected;
}

void expected_note(struct expected *expected, const char *symbol)
{
    for (uint64_t left = expected->missing; left; left &= left - 1) {
        const struct expected_row *row = &rows[__builtin_ctzll(left)];
        for (size_t i = 0; i < COUNT_OF(row->names) && row->names[i].length; i++)
            if (strncmp(symbol, row->names[i].start, row->names[i].length) == 0)
                expected->missing &= ~(UINT64_C(1) << (row - rows));
    }
}

void expected_report(const struct expected *expected, const char *file)
{
    if (!expected->missing || !recorder_is_on())
        return;
    char lost[512] = "";
    for (uint64_t left = expected->missing; left; left &= left - 1) {
        size_t used = strlen(lost);
        snprintf(lost + used, sizeof lost - used, "%s%s", used ? "; " : "",
                 rows[__builtin_ctzll(left)].lost);
    }
    notice(file,
           "%s is stripped, or a version that mempool doesn't know, so the trace can't show: %s",
           file, lost);
}

void expected_report_static_torch(void)
{
    if (recorder_is_on())
        notice("static_torch", "PyTorch is linked statically, so the trace shows its segments but "
                               "not its tensors");
}
