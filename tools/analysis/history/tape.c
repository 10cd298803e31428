#include "tools/analysis/history/tape.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "tools/runs/files.h"
#include "trace/read/progress.h"

enum { RECENT_RECORDS = 2 * TAPE_REACH, LOADED_RECORDS = 4096 };

__attribute__((noreturn)) static void give_up(void)
{
    progress_end();
    log_error("can't keep a temporary file for this analysis: %s; set TMPDIR to a folder with room",
              strerror(errno));
    _exit(STATUS_BAD_INPUT);
}

static void spill(struct tape *tape)
{
    if (!tape->file)
        tape->file = temporary_file();
    size_t bytes = TAPE_REACH * tape->record_bytes;
    if (!tape->file || fwrite(tape->recent, 1, bytes, tape->file) != bytes)
        give_up();
    memcpy(tape->recent, tape->recent + bytes, bytes);
    tape->spilled += TAPE_REACH;
}

void *tape_append(struct tape *tape)
{
    if (!tape->recent)
        tape->recent = must_calloc(RECENT_RECORDS, tape->record_bytes);
    if (tape->count - tape->spilled == RECENT_RECORDS)
        spill(tape);
    return tape_recent(tape, tape->count++);
}

void *tape_recent(struct tape *tape, uint64_t position)
{
    if (tape->count - position > TAPE_REACH)
        return NULL;
    return tape->recent + (position - tape->spilled) * tape->record_bytes;
}

void tape_rewind(struct tape *tape)
{
    if (tape->file && fseek(tape->file, 0, SEEK_SET) != 0)
        give_up();
    tape->next = tape->end = NULL;
    tape->read = 0;
}

static void load(struct tape *tape)
{
    uint64_t count = tape->count - tape->read;
    tape->next = tape->recent;
    if (tape->read < tape->spilled) {
        if (!tape->loaded)
            tape->loaded = must_calloc(LOADED_RECORDS, tape->record_bytes);
        count = min_u64(LOADED_RECORDS, tape->spilled - tape->read);
        if (fread(tape->loaded, tape->record_bytes, count, tape->file) != count)
            give_up();
        tape->next = tape->loaded;
    }
    tape->end = tape->next + count * tape->record_bytes;
    tape->read += count;
}

const void *tape_next(struct tape *tape)
{
    if (tape->next == tape->end) {
        if (tape->read == tape->count)
            return NULL;
        load(tape);
    }
    tape->next += tape->record_bytes;
    return tape->next - tape->record_bytes;
}

void tape_clear(struct tape *tape)
{
    if (tape->file)
        fclose(tape->file);
    free(tape->recent);
    free(tape->loaded);
    *tape = (struct tape){.record_bytes = tape->record_bytes};
}
