#include "base/control/uuid.h"

#include <stdbool.h>
#include <stdio.h>

struct uuid_text format_uuid(const char *prefix, const uint8_t uuid[16])
{
    struct uuid_text result;
    char *at = result.text + sprintf(result.text, "%.3s", prefix);
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        at += sprintf(at, starts_group ? "-%02x" : "%02x", uuid[i]);
    }
    return result;
}
