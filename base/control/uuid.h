/* Formats a GPU's UUID. Any thread may call. */
#pragma once

#include <stdint.h>

struct uuid_text {
    char text[sizeof "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"];
};

/* As nvidia-smi prints it, after the prefix GPU or MIG. */
struct uuid_text format_uuid(const char *prefix, const uint8_t uuid[16]);
