#include "trace/holders.h"

#include <stdio.h>

#include "base/units.h"

/* Less than this part of the live bytes is the allocator's rounding, and not worth a word. */
enum { UNREACHED_DIVISOR = 20 };

const char *const holder_kind_words[HOLDER_KINDS] = {
    "reference", "native", "closure", "lru_cache", "graph", "traceback", "cycle"};

static const char *const notes[HOLDER_KINDS] = {
    [HELD_BY_NATIVE_CODE] = "kept by C or C++ code, or by an expression that is being evaluated",
    [HELD_BY_LRU_CACHE] = "kept by functools.lru_cache until cache_clear() or its maxsize",
    [HELD_BY_GRAPH] = "saved for a backward pass; if none is to come, keep .detach() or .item()",
    [HELD_BY_TRACEBACK] =
        "an exception keeps its frames; retry outside `except`, and don't store it",
    [HELD_BY_CYCLE] =
        "garbage that only the collector frees; break the cycle, or call gc.collect()",
};

struct holder_sentence holder_note(const struct holders *holders, uint32_t index)
{
    const struct holder_group *group = &holders->groups[index];
    struct holder_sentence note;
    const char *how = notes[group->kind] ? notes[group->kind] : "";
    for (const struct holder_group *larger = holders->groups; larger < group; larger++)
        how = larger->kind == group->kind ? "" : how;
    if (group->viewed_bytes < group->bytes / 2)
        snprintf(note.text, sizeof note.text,
                 "views of only %s keep all of it; keep a .clone()%s%s",
                 format_size(group->viewed_bytes).text, *how ? ". Also " : "", how);
    else
        snprintf(note.text, sizeof note.text, "%s", how);
    return note;
}

struct holder_sentence holders_caveat(const struct holders *holders)
{
    struct holder_sentence caveat = {""};
    uint64_t unreached_bytes = minus_or_zero(holders->live_bytes, holders->found_bytes);
    const char *reason = holders->stopped
                             ? "The search stopped at its limit of 2 s or 4 million objects."
                         : holders->lacks_graphs ? "Graphs and gradients weren't searched: a "
                                                   "thread stayed inside PyTorch, as in a long "
                                                   "backward pass, or this PyTorch is too new."
                                                 : NULL;
    if (unreached_bytes > holders->live_bytes / UNREACHED_DIVISOR)
        snprintf(caveat.text, sizeof caveat.text, "No path was found to %s of tensors. %s",
                 format_size(unreached_bytes).text,
                 reason ? reason
                        : "That is rounding, or C++ code's, such as workspaces and DDP's buckets.");
    else if (reason)
        snprintf(caveat.text, sizeof caveat.text, "%s Some holders may be missing.", reason);
    return caveat;
}
