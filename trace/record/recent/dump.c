#include "trace/record/recent/dump.h"

#include "base/clock.h"
#include "trace/format/summary.h"

enum { SLICE_EVENTS = 1024 }; /* their text fits the CPU cache */

/* The lines that a part replaces may have defined stacks, so it defines the same ones. */
static bool write_part(struct dump *dump, const struct excerpt_part *part)
{
    struct text_buffer *text = &dump->splice.text;
    const struct segment *segment = part->segment;
    struct catalog_cursor cursor = segment->from.cursor;
    format_catalog_until(text, dump->catalog, &cursor, &part->to.cursor);
    if (!part->continues && segment->ledger)
        format_summary_preview(text, segment->ledger, SUMMARY_RESUME);
    for (size_t i = 0; i < part->count; i++) {
        if (i % SLICE_EVENTS == 0 && (dump->cancelled || !splice_flush(&dump->splice)))
            return false;
        format_event(text, &segment->events[i]);
    }
    return true;
}

/* Goes back to the trace's own summaries, from the end of a part up to the offset `until`. */
static bool write_gap(struct dump *dump, const struct excerpt_part *after, uint64_t until)
{
    format_gap(&dump->splice.text, after->to.t_ns, GAP_LIMIT);
    return splice_copy(&dump->splice, after->to.offset, until);
}

static bool write_excerpt(struct dump *dump)
{
    struct splice_writer *splice = &dump->splice;
    const struct excerpt_part *first = dump->excerpt.parts, *last = first + dump->excerpt.count - 1;
    if (!splice_begin(splice, dump->trace, first->segment->from.offset))
        return false;
    for (const struct excerpt_part *part = first; part <= last; part++)
        if ((part > first && !part->continues &&
             !write_gap(dump, part - 1, part->segment->from.offset)) ||
            !write_part(dump, part))
            return false;
    if (!dump->end)
        return write_gap(dump, last, last->to.offset) && splice_publish(splice, last->to.offset);
    if (dump->excerpt.is_open)
        format_end(&splice->text, dump->end);
    else if (!write_gap(dump, last, dump->trace_bytes))
        return false;
    if (!splice_publish(splice, SPLICE_TO_THE_END))
        return false;
    dump->has_end = true; /* first, so that whoever cancels too late sees it */
    if (dump->cancelled || !splice_prepare_to_apply(splice) || dump->cancelled ||
        !splice_apply(splice))
        return false;
    dump->has_end = false;
    return true;
}

static void run_dump_thread(void *argument)
{
    struct dump *dump = argument;
    watchdog_enrol(&dump->tid);
    trace_file_unshare_descriptors();
    for (;;) {
        for (uint32_t seen; seen = eventcount_read(&dump->work), !dump->busy;)
            eventcount_wait(&dump->work, seen, EVENTCOUNT_FOREVER);
        dump->succeeded = write_excerpt(dump);
        splice_end(&dump->splice);
        dump->busy = false;
        eventcount_signal(&dump->idle);
    }
}

bool dump_prepare(struct dump *dump)
{
    if (dump->has_thread)
        return true;
    dump->splice.progress_ns = &dump->progress_ns;
    return dump->has_thread = thread_start(run_dump_thread, dump, "mempool-recent") == 0;
}

void dump_submit(struct dump *dump)
{
    dump->cancelled = false;
    dump->progress_ns = clock_now_ns();
    dump->busy = true;
    eventcount_signal(&dump->work);
}

void dump_atfork_child(struct dump *dump)
{
    trace_file_atfork_child(&dump->splice.trace);
    trace_file_atfork_child(&dump->splice.file);
}
