/* Creates and writes the trace file. It never overwrites a file, fills the disk or touches one of
 * the program's descriptors. Every call but trace_file_atfork_child may block on storage, and must
 * come from the thread that opened the file. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "trace/file/path.h"

struct trace_file {
    char path[PATH_MAX];
    char failure[128];     /* why the last call failed */
    _Atomic int shared_fd; /* `fd` if it is in the program's table, else 0 */
    int fd;                /* -1 if it is not open */
    bool has_own_table;
    bool is_regular;
    bool is_sidecar;
    dev_t device;
    ino_t inode;
    uint64_t unchecked_bytes; /* written since the free space was last checked */
    uint64_t checked_ns;
};

/* Opens `path`, or a variant with the pid if a running process has locked it; makes missing
 * folders. Where the kernel allows, it unshares the calling thread's descriptor table, so that
 * thread has no stderr afterwards. `file` starts zeroed. */
bool trace_file_open(struct trace_file *file, const char *path);

/* Gives the calling thread a descriptor table of its own, as trace_file_open does. */
bool trace_file_unshare_descriptors(void);

/* Both are false for a pipe or device, and may be called by another thread than the trace's, once
 * it has unshared its descriptors. The first replaces any old file. The second opens the trace for
 * reading too. */
bool trace_file_open_sidecar(struct trace_file *file, const struct trace_file *trace,
                             enum sidecar sidecar);
bool trace_file_open_again(struct trace_file *file, const struct trace_file *trace);

/* False unless it gets all of the bytes. */
bool trace_file_read(struct trace_file *file, uint64_t at, void *bytes, size_t size);

/* Whether `size` more bytes would leave the file system its reserve. */
bool trace_file_has_room(struct trace_file *file, size_t size);

/* `at` is an offset in a sidecar; for a trace it is always FILE_END. */
#define FILE_END UINT64_MAX
bool trace_file_write(struct trace_file *file, uint64_t at, const void *bytes, size_t size);

void trace_file_close(struct trace_file *file);

/* Closes the descriptor that the child inherited, if any. */
void trace_file_atfork_child(struct trace_file *file);
