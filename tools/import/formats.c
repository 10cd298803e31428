#include "tools/import/formats.h"

#include <string.h>

#include "base/macros.h"
#include "tools/import/unpickle.h"

enum { HEAD_BYTES = 16 * 1024 };

struct head {
    char bytes[HEAD_BYTES];
    size_t size;
};

#define WE_READ "; mempool reads its own traces and PyTorch's memory snapshots"
#define DUMP_INSTEAD "; record with `mempool run`, or torch.cuda.memory._dump_snapshot()"

/* The first row decides whose `start` begins the file, and whose `text` is in its head. */
static const struct format {
    const char *start, *text, *description;
} formats[] = {
    {"NVIDIA Tegra Profiler Report", "",
     "a report of Nsight Systems (.nsys-rep); open it with nsys-ui" WE_READ},
    {"NVR", "", "a report of Nsight Compute (.ncu-rep); open it with ncu-ui" WE_READ},
    {"SQLite format 3", "", "an SQLite database, as nsys export and nvprof write" WE_READ},
    {"PK\3\4", "/data.pkl", "a file from torch.save" DUMP_INSTEAD},
    {"PK\3\4", "", "a zip archive; unpack it first"},
    {"BZh", "1AY&SY", "compressed with bzip2; unpack it, or use gzip, zstd or xz"},
    {"\x04\x22\x4d\x18", "", "compressed with LZ4; unpack it, or use gzip, zstd or xz"},
    {"PERFILE2", "", "a recording of perf; open it with `perf report`" WE_READ},
    {"memray", "", "a capture of Memray; open it with memray" WE_READ},
    {"desc:", "\ncmd:", "a profile of Valgrind's Massif; open it with ms_print" WE_READ},
    {"v ", "\nx ", "a recording of heaptrack; open it with heaptrack_print" WE_READ},
    {"heap profile:", "", "a heap profile of gperftools; open it with pprof" WE_READ},
    {"heap_v2/", "", "a heap profile of jemalloc; open it with jeprof" WE_READ},
    {"\177ELF", "", "a program or a core dump; to record a program, use `mempool run PROGRAM`"},
    {"{", "\"traceEvents\"",
     "a Chrome trace, as torch.profiler writes; open it at ui.perfetto.dev" DUMP_INSTEAD},
    {"{", "\"deviceProperties\"",
     "a Chrome trace, as torch.profiler writes; open it at ui.perfetto.dev" DUMP_INSTEAD},
    {"{", "\"segment_type\"", "a snapshot of PyTorch's as JSON; name the pickle itself"},
    {"<!DOCTYPE html", "", "a web page" WE_READ},
    {"\n<!DOCTYPE html", "", "a web page" WE_READ},
    {"(dp0\n", "", "a pickle of protocol 0; write it with protocol 2 or later"},
    {"}q", "", "a pickle of protocol 1; write it with protocol 2 or later"},
};

static void read_head(const char *path, struct head *head, size_t wanted)
{
    struct read_error ignored;
    struct input *input = input_open(path, &ignored);
    head->size = 0;
    for (ssize_t count = 1; input && count > 0 && head->size < wanted; head->size += count) {
        count = input_read(input, head->bytes + head->size, wanted - head->size, &ignored);
        count = count < 0 ? 0 : count;
    }
    input_close(input);
}

bool is_pickle(const char *path)
{
    struct head head;
    read_head(path, &head, 2);
    return starts_like_a_pickle(head.bytes, head.size);
}

/* Python's pickler begins protocol 4 with a frame, and PyTorch's C++ one writes protocol 2. */
bool is_exported_pickle(const char *path)
{
    static const char start[] = "\x80\x04}";
    struct head head;
    read_head(path, &head, strlen(start));
    return head.size == strlen(start) && memcmp(head.bytes, start, head.size) == 0;
}

static bool has_at(const struct head *head, size_t at, const char *text)
{
    return head->size >= at + strlen(text) && memcmp(head->bytes + at, text, strlen(text)) == 0;
}

/* A protocol buffer has no magic number. A profile begins with its time or, as here, a sample type:
 * field 1, a short message of two small numbers. */
static bool is_pprof(const struct head *head)
{
    enum { TIME_FIELD_BYTES = 10 };
    size_t at = has_at(head, 0, "\x48") ? TIME_FIELD_BYTES : 0;
    return has_at(head, at, "\x0a\x04\x08") && has_at(head, at + 4, "\x10");
}

const char *other_format_of(const char *path)
{
    enum { TAR_MAGIC_AT = 257 };
    struct head head;
    read_head(path, &head, HEAD_BYTES);
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++)
        if (has_at(&head, 0, format->start) &&
            memmem(head.bytes, head.size, format->text, strlen(format->text)))
            return format->description;
    if (has_at(&head, TAR_MAGIC_AT, "ustar"))
        return "a tar archive; unpack it first";
    return is_pprof(&head) ? "a pprof profile, as JAX and Go write; open it with pprof" WE_READ
                           : NULL;
}
