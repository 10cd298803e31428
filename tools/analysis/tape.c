#include "tools/analysis/tape.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "tools/runs/files.h"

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
    if (!tape->file ||
        fwrite(tape->recent, sizeof *tape->recent, TAPE_REACH, tape->file) != TAPE_REACH)
        give_up();
    memcpy(tape->recent, tape->recent + TAPE_REACH, TAPE_REACH * sizeof *tape->recent);
    tape->spilled += TAPE_REACH;
}

uint64_t tape_append(struct tape *tape, struct record record)
{
    if (!tape->recent)
        tape->recent = must(malloc(RECENT_RECORDS * sizeof record));
    if (tape->count - tape->spilled == RECENT_RECORDS)
        spill(tape);
    tape->recent[tape->count - tape->spilled] = record;
    return tape->count++;
}

struct record *tape_recent(struct tape *tape, uint64_t position)
{
    return tape->count - position <= TAPE_REACH ? &tape->recent[position - tape->spilled] : NULL;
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
            tape->loaded = must_calloc(LOADED_RECORDS, sizeof *tape->loaded);
        count = min_u64(LOADED_RECORDS, tape->spilled - tape->read);
        if (fread(tape->loaded, sizeof *tape->loaded, count, tape->file) != count)
            give_up();
        tape->next = tape->loaded;
    }
    tape->end = tape->next + count;
    tape->read += count;
}

const struct record *tape_next(struct tape *tape)
{
    if (tape->next == tape->end) {
        if (tape->read == tape->count)
            return NULL;
        load(tape);
    }
    return tape->next++;
}

void tape_clear(struct tape *tape)
{
    if (tape->file)
        fclose(tape->file);
    free(tape->recent);
    free(tape->loaded);
    *tape = (struct tape){0};
}
