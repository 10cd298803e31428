/* Words why growth is left undecided. */
#include "tools/analysis/leaks/leaks.h"

static const char *way_out(const struct leaks *leaks, const struct leak *leak)
{
    FOR_EACH (gap, &leaks->outline.gaps)
        if (gap->reason == GAP_LIMIT && leak->until.t_ns > (double)gap->from_ns)
            return "past the trace's limit there are only summaries, so raise --trace-limit";
    return "run it for longer, and mark each turn of its loop with mempool.step()";
}

char *leaks_undecided_reason(const struct leaks *leaks, unsigned memories)
{
    FOR_EACH (leak, &leaks->caches)
        if (memories >> leak->place.memory & 1)
            return must_format("%s at %s is one generation's key-value cache or a leak; run five "
                               "requests or more, and mark each with mempool.step()",
                               format_size(leak->live.bytes).text, leak->line->name);
    FOR_EACH (leak, &leaks->undecided)
        if (memories >> leak->place.memory & 1)
            return must_format(
                leak->is_lost
                    ? "%s left a block or two behind, %s in all, though it frees the rest; %s"
                    : "%s grew to %s, and is neither clearly steady nor clearly level; %s",
                leak->line->name, format_size(leak->live.bytes).text, way_out(leaks, leak));
    FOR_EACH (leak, &leaks->temporaries)
        if (memories >> leak->place.memory & 1)
            return must_format("%s%s keeps rising, to %s so far, though it is freed each time; "
                               "see whether its input grows without bound, as a history does",
                               leak->is_peak ? "the peak" : "what is allocated at ",
                               leak->is_peak ? "" : leak->line->name,
                               format_size(leak->live.bytes).text);
    return NULL;
}
