#include "tools/views/holders.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/alloc.h"
#include "tools/output/text.h"
#include "trace/format/format.h"

#define ROW "  %11s  %7s  "
enum { NOTE_COLUMN = 26 };

/* Not a table, which would cut a long path: its end is the part that matters most. */
void print_holders(const struct holders *holders, uint64_t top)
{
    uint64_t shown = min_u64(holders->group_count, top), shown_bytes = 0;
    if (shown)
        printf(ROW "kept by\n", "live", "tensors");
    for (uint32_t i = 0; i < shown; i++) {
        const struct holder_group *group = &holders->groups[i];
        char *path = text_safe(group->path);
        printf(ROW "%s\n", format_size(group->bytes).text, format_count(group->storages).text,
               path);
        free(path);
        struct holder_sentence note = holder_note(holders, i);
        if (*note.text) {
            printf("%*s", NOTE_COLUMN, "");
            text_print_hanging(note.text, NOTE_COLUMN);
        }
        shown_bytes += group->bytes;
    }
    if (holders->found_bytes > shown_bytes)
        text_print("  and %s in smaller groups",
                   format_size(holders->found_bytes - shown_bytes).text);
    struct holder_sentence caveat = holders_caveat(holders);
    if (*caveat.text)
        text_print("%s", caveat.text);
    else if (!holders->found_bytes)
        text_print("No Python object keeps a CUDA tensor.");
}

void print_recorded_holders(const struct holders *holders, uint64_t top)
{
    if (!holders)
        return;
    printf("\nWhat kept the tensors alive %s %s:\n",
           holders->at_failure ? "as the program exited, at" : "when `mempool holders` ran, at",
           format_duration(holders->t_ns).text);
    print_holders(holders, top);
}

json_t *holders_json(const struct holders *holders, uint64_t top)
{
    if (!holders)
        return json_null();
    struct holders largest = *holders;
    largest.group_count = min_u64(largest.group_count, top);
    return must(format_holders(&largest));
}
