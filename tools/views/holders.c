#include "tools/views/holders.h"

#include <stdio.h>

#include "tools/alloc.h"
#include "tools/output/table.h"
#include "tools/output/text.h"
#include "trace/format/format.h"

void print_holders(const struct holders *holders, uint64_t top)
{
    uint64_t shown = min_u64(holders->group_count, top), shown_bytes = 0;
    if (shown) {
        struct table *table = table_new(">live", ">tensors", "kept by", NULL);
        for (const struct holder_group *group = holders->groups; group < holders->groups + shown;
             group++) {
            table_size(table, group->bytes);
            table_count(table, group->storages);
            table_text(table, "%s", group->path);
            struct holder_sentence note = holder_note(group);
            if (*note.text)
                table_quote(table, note.text);
            shown_bytes += group->bytes;
        }
        table_print(table);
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
