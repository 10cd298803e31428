/* The splice: a hidden file beside the trace, whose text replaces a range of the trace's bytes. It
 * has the latest events of a trace that is past its limit, in place of the summaries of that time.
 *
 * The trace is valid without it. A new splice replaces the old one by a rename, so the disk holds
 * one, however often it is written. The last one is copied into the trace at exit. One thread at a
 * time for each writer or reader; every call may block on storage. */
#pragma once

#include "trace/file/file.h"
#include "trace/text.h"

#define SPLICE_TO_THE_END UINT64_MAX
#define SPLICE_IS_SYNCING UINT64_MAX /* for `progress_ns`, since fsync shows no progress */

/* Several lines, so that it has times in it: two runs of one program may differ in nothing else. A
 * trace has more than this before its first splice. */
enum { SPLICE_CONTEXT_BYTES = 4096 };

struct splice_header {
    uint64_t from, to; /* offsets in the trace, each at the start of a line */
    /* Of the SPLICE_CONTEXT_BYTES before `from`, then the text: detects an edited trace, another
     * run's splice, and a machine's crash. */
    uint64_t hash;
};

struct splice_writer {
    struct text_buffer text;       /* append here, and flush now and then */
    _Atomic uint64_t *progress_ns; /* set after each write */

    /* Private. */
    struct trace_file trace, file;
    struct splice_header header;
    uint64_t file_bytes;
};

/* The caller has set `progress_ns`, and the trace has been written up to `from`. Call splice_end
 * whatever these return. */
bool splice_begin(struct splice_writer *splice, const struct trace_file *trace, uint64_t from);
bool splice_flush(struct splice_writer *splice);

/* Appends a range of the trace itself to the text. */
bool splice_copy(struct splice_writer *splice, uint64_t from, uint64_t to);

bool splice_publish(struct splice_writer *splice, uint64_t to);

/* For a published splice that reaches SPLICE_TO_THE_END. The first syncs it to storage. The second
 * then truncates the trace, appends the text, syncs that and removes the splice. If a command may
 * be reading the trace, or they fail, are killed or lose power, the splice stays, and readers get
 * the same lines. */
bool splice_prepare_to_apply(struct splice_writer *splice);
bool splice_apply(struct splice_writer *splice);

void splice_end(struct splice_writer *splice);

/* Starts zeroed. */
struct splice_reader {
    bool hides_tail; /* at the end: the trace's tail (tail.h) may be older than what was read */

    /* Private. */
    bool is_open;
    int fd;
    struct splice_header header;
    uint64_t trace_at, file_at;
    char context[SPLICE_CONTEXT_BYTES];
};

/* Call before the first read of a trace. Until `trace_fd` is closed, splice_apply leaves it alone.
 */
void splice_lock_trace(int trace_fd);

/* Opens the splice of the locked trace at `path`, if it has one. */
void splice_open(struct splice_reader *splice, const char *path);

/* Opens the same splice as `unread`, even if it has since been replaced. */
void splice_open_same(struct splice_reader *splice, const struct splice_reader *unread);

void splice_close(struct splice_reader *splice);

/* Like read(2). */
typedef ssize_t trace_read_fn(void *trace, void *bytes, size_t size);

/* The next bytes of the trace as spliced; like read(2). */
ssize_t splice_read(struct splice_reader *splice, trace_read_fn *read_trace, void *trace,
                    void *bytes, size_t size);
