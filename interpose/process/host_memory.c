#include "interpose/process/host_memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/units.h"

enum {
    KEPT_SHARE = 10, /* of each limit stays available, since other ranks take memory too */
    TEXT_BYTES = 4096,
};

/* Where cgroup v2 and v1 keep a group's memory figures. */
static const struct hierarchy {
    const char *label, *root, *limit, *usage, *cached[2];
} hierarchies[] = {
    {"0::",
     "/sys/fs/cgroup",
     "memory.max",
     "memory.current",
     {"\ninactive_file ", "\nactive_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_inactive_file ", "total_active_file "}},
};

/* What follows `label` near the start of the file, or NULL. */
static char *text_after(const char *folder, const char *name, const char *label,
                        char text[TEXT_BYTES])
{
    int file = snprintf(text, TEXT_BYTES, "%s/%s", folder, name) < TEXT_BYTES
                   ? open(text, O_RDONLY | O_CLOEXEC)
                   : -1;
    if (file < 0)
        return NULL;
    ssize_t count = read(file, text, TEXT_BYTES - 1);
    close(file);
    text[count > 0 ? count : 0] = '\0';
    char *at = strstr(text, label);
    return at ? at + strlen(label) : NULL;
}

static uint64_t number_in(const char *folder, const char *name, const char *label, uint64_t if_none)
{
    char text[TEXT_BYTES], *at = text_after(folder, name, label, text), *end = NULL;
    uint64_t number = at ? strtoull(at, &end, 10) : 0;
    return end != at ? number : if_none;
}

static void narrow(struct host_memory *memory, uint64_t total_bytes, uint64_t available_bytes)
{
    memory->total_bytes = min_u64(memory->total_bytes, total_bytes);
    memory->spare_bytes =
        min_u64(memory->spare_bytes, minus_or_zero(available_bytes, total_bytes / KEPT_SHARE));
}

static void narrow_by_groups(struct host_memory *memory, const struct hierarchy *hierarchy)
{
    char text[TEXT_BYTES], folder[TEXT_BYTES];
    const char *group = text_after("/proc/self", "cgroup", hierarchy->label, text);
    if (!group)
        return;
    for (int length = (int)strcspn(group, "\n"); length >= 0; length--) {
        if (group[length] != '/' && group[length] != '\n')
            continue;
        snprintf(folder, sizeof folder, "%s%.*s", hierarchy->root, length, group);
        uint64_t limit = number_in(folder, hierarchy->limit, "", UINT64_MAX);
        if (limit == UINT64_MAX)
            continue;
        uint64_t used = number_in(folder, hierarchy->usage, "", 0);
        for (size_t i = 0; i < COUNT_OF(hierarchy->cached); i++)
            used = minus_or_zero(used, number_in(folder, "memory.stat", hierarchy->cached[i], 0));
        narrow(memory, limit, minus_or_zero(limit, used));
    }
}

struct host_memory host_memory(void)
{
    struct host_memory memory = {UINT64_MAX, UINT64_MAX};
    uint64_t total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    narrow(&memory, total_bytes,
           KIB * number_in("/proc", "meminfo", "MemAvailable:", total_bytes / KIB));
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++)
        narrow_by_groups(&memory, &hierarchies[i]);
    return memory;
}
