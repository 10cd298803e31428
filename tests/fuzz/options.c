/* libFuzzer on the option parser: any text, for every option. A refusal must say why, and change
 * nothing. */
#include <stdlib.h>
#include <string.h>

#include "base/options.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        struct options options = options_default();
        unsigned char before[sizeof options];
        memcpy(before, &options, sizeof options);
        struct option_error error = {""};
        if (!options_set(&options, row, text, &error) &&
            (!*error.text || memcmp(before, (const unsigned char *)&options, sizeof before) != 0))
            abort();
    }
    free(text);
    return 0;
}
