/* The trace's file: claimed without overwriting anything, and appended to without filling the disk
 * or touching a descriptor of the program's. Every call but trace_file_disown may block on storage,
 * and belongs to the one thread that opened the file. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct trace_file {
    char path[PATH_MAX];
    char trouble[128];     /* why the last call failed */
    _Atomic int shared_fd; /* `fd` if it is in the program's table, else 0 */
    int fd;                /* -1 if it is not open */
    bool has_own_table;
    bool is_regular;
    bool is_tail;
    dev_t device;
    ino_t inode;
    uint64_t unchecked_bytes; /* written since the last look at the free space */
    uint64_t checked_ns;
};

/* Opens `path`, or a name beside it if a running process has that one; makes missing folders. Takes
 * the calling thread out of the program's descriptor table if the kernel allows, so the thread has
 * no stderr afterwards. `file` starts zeroed. */
bool trace_file_open(struct trace_file *file, const char *path);

/* Makes the trace's tail afresh. False if it can't have one, as a pipe can't. */
bool trace_file_open_tail(struct trace_file *file, const struct trace_file *trace);

/* A trace is only ever written at its end. */
#define FILE_END UINT64_MAX
bool trace_file_write(struct trace_file *file, uint64_t at, const void *bytes, size_t size);

void trace_file_close(struct trace_file *file);

/* For a forked child: closes the descriptor that it inherited, if any. */
void trace_file_disown(struct trace_file *file);
