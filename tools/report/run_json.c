/* The run and its processes, for the page. */
#include <stdlib.h>

#include "tools/report/data.h"
#include "tools/views/findings.h"
#include "tools/views/mechanisms.h"
#include "trace/format/format.h"

enum {
    TOP_LINES = 3,      /* in a finding */
    CURVE_LEVELS = 100, /* a curve gives percentages of the process's peak */
};

static json_t *take_text(char *text)
{
    json_t *string = json_text(text);
    free(text);
    return string;
}

static json_t *curve_json(const struct footprint *curve, uint64_t peak_bytes, size_t limit)
{
    size_t stride = FOOTPRINT_STRETCHES / min_u64(limit, FOOTPRINT_STRETCHES);
    json_t *levels = json_array();
    for (size_t i = 0; peak_bytes && i <= curve->last; i += stride) {
        uint64_t most = 0;
        for (size_t j = i; j < i + stride; j++)
            most = max_u64(most, min_u64(curve->most_bytes[j], peak_bytes));
        json_push(levels, json_u64((uint64_t)((double)most / (double)peak_bytes * CURVE_LEVELS)));
    }
    return json_pack("{s:o, s:o}", "stretch_ns", json_u64(stride << curve->shift), "percents",
                     levels);
}

/* Past the limit, adjacent ones are merged. */
static json_t *stretches_json(const struct process_stats *process, size_t limit)
{
    const struct gap *gaps = process->gaps.items;
    size_t count = process->gaps.count, stride = count / limit + 1;
    json_t *array = json_array();
    for (size_t i = 0; i < count; i += stride)
        json_push(array, json_pack("{s:o, s:o, s:s}", "from_ns", json_u64(gaps[i].from_ns), "to_ns",
                                   json_u64(gaps[min_u64(i + stride, count) - 1].to_ns), "reason",
                                   gap_words[gaps[i].reason]));
    return array;
}

static json_t *step_marks_json(const struct detail *detail, size_t limit)
{
    json_t *array = json_array();
    size_t stride = detail->step_marks.count / limit + 1;
    for (size_t i = 0; i < detail->step_marks.count; i += stride) {
        const struct step_mark *mark = &detail->step_marks.items[i];
        json_push(array, json_pack("{s:o, s:o}", "t_ns", json_u64(mark->t_ns), "number",
                                   json_u64(mark->number)));
    }
    return array;
}

/* A finding in the words of the command that it comes from; the page lays it out. */
static json_t *add_finding(json_t *findings, const char *kind, const struct place *place,
                           char *sentence, const char *advice)
{
    json_t *lines = json_array();
    json_push(findings, json_pack("{s:s, s:o, s:o, s:o, s:o}", "kind", kind, "memory",
                                  json_text(place->title.text), "text", take_text(sentence),
                                  "advice", json_text(advice), "lines", lines));
    return lines;
}

static void add_line(json_t *lines, const struct line *line, char *figure)
{
    json_push(lines,
              json_pack("{s:o, s:o}", "line", json_text(line->name), "figure", take_text(figure)));
}

static void add_growing_lines(json_t *lines, const struct leak *leaks, size_t count)
{
    for (const struct leak *leak = leaks; leak < leaks + min_u64(count, TOP_LINES); leak++)
        add_line(lines, leak->library_line ? leak->library_line : leak->line,
                 growth_phrase(leak->growth));
}

static void add_leaks(json_t *findings, const struct account_leaks *account)
{
    if (account->lines.count) {
        char *advice = leaks_advice(account);
        add_growing_lines(
            add_finding(findings, "leak", &account->place, leaks_sentence(account), advice),
            account->lines.items, account->lines.count);
        free(advice);
    }
    if (account->sawtooths.count)
        add_growing_lines(add_finding(findings, "sawtooth", &account->place,
                                      must_strdup(reference_cycle_advice), NULL),
                          account->sawtooths.items, account->sawtooths.count);
}

static void add_spikes(json_t *findings, const struct spikes *spikes,
                       const struct account_spikes *account)
{
    if (account->lines.count == 0)
        return;
    json_t *lines =
        add_finding(findings, "spike", &account->place, spikes_sentence(spikes, account), NULL);
    for (size_t i = 0; i < min_u64(account->lines.count, TOP_LINES); i++) {
        const struct spike *spike = &account->lines.items[i];
        add_line(lines, spike->line,
                 must_format("%s lower without %s",
                             format_size(step_fall(account, spike->without_above)).text,
                             i ? "this too" : "it"));
    }
}

static void add_mechanism(json_t *findings, const struct mechanism_finding *finding)
{
    char *advice = must_format("Try: %s", finding->mechanism->way_out);
    json_t *lines =
        add_finding(findings, "mechanism", &(struct place){0}, mechanism_sentence(finding), advice);
    if (finding->line)
        add_line(lines, finding->line,
                 must_strdup(finding->bytes ? format_size(finding->bytes).text
                                            : format_duration(finding->dur_ns).text));
    free(advice);
}

static json_t *findings_json(const struct detail *detail, const struct process_stats *stats)
{
    json_t *findings = json_array();
    FOR_EACH (finding, &stats->mechanisms)
        add_mechanism(findings, finding);
    FOR_EACH (account, &detail->leaks.accounts)
        add_leaks(findings, account);
    char *steps = steps_sentence(&detail->steps);
    if (detail->leaks.verdict != VERDICT_GROWS)
        add_finding(findings, detail->leaks.verdict == VERDICT_UNKNOWN ? "unknown" : "steady",
                    &(struct place){0}, verdict_sentence(&detail->leaks), steps);
    free(steps);
    FOR_EACH (account, &detail->spikes.accounts)
        add_spikes(findings, &detail->spikes, account);
    return findings;
}

static json_t *holder_rows_json(const struct holders *holders)
{
    if (!holders)
        return json_null();
    json_t *rows = json_array();
    for (uint32_t i = 0; i < holders->group_count; i++) {
        const struct holder_group *group = &holders->groups[i];
        json_push(rows, json_pack("{s:o, s:o, s:o, s:o}", "path", json_text(group->path), "bytes",
                                  json_u64(group->bytes), "tensors", json_u64(group->storages),
                                  "note", json_text(holder_note(holders, i).text)));
    }
    return json_pack("{s:o, s:b, s:o, s:o}", "t_ns", json_u64(holders->t_ns), "at_failure",
                     holders->at_failure, "caveat", json_text(holders_caveat(holders).text), "rows",
                     rows);
}

static json_t *time_lost_json(const line_times *times, size_t limit)
{
    json_t *array = json_array();
    for (size_t i = 0; i < min_u64(times->count, limit); i++)
        json_push(array, json_pack("{s:o, s:o, s:o}", "line", json_text(times->items[i].line->name),
                                   "dur_ns", json_u64(times->items[i].dur_ns), "wait_ns",
                                   json_u64(times->items[i].wait_ns)));
    return array;
}

static json_t *memories_json(struct encoding *encoding, const struct process_report *process)
{
    json_t *array = json_array();
    FOR_EACH (account, &process->stats->accounts)
        FOR_EACH (memory, &process->detail->memories)
            if ((*memory)->device == account->device && (*memory)->memory == account->memory)
                json_push(array, memory_json(encoding, *memory, account));
    return array;
}

static json_t *detail_json(struct encoding *encoding, const struct process_report *process)
{
    const struct process_stats *stats = process->stats;
    const struct detail *detail = process->detail;
    json_t *object = json_object();
    json_put(object, "command", take_text(process_command_line(stats->process)));
    json_put(object, "pool", json_text(stats->process->info->pool));
    json_put_u64(object, "events", stats->events);
    json_put_u64(object, "step_count", detail->steps.count);
    json_put_u64(object, "step_ns", detail->steps.mean_ns);
    json_put(object, "step_marks", step_marks_json(detail, row_limit(encoding)));
    json_put(object, "summary_stretches", stretches_json(stats, row_limit(encoding)));
    json_put(object, "failure", failure_json(&stats->failure, TOP_LINES));
    json_put(object, "findings", findings_json(detail, stats));
    json_put(object, "holders", holder_rows_json(stats->holders));
    json_put(object, "lines_by_time", time_lost_json(&stats->times, row_limit(encoding)));
    json_put(object, "memories", memories_json(encoding, process));
    return object;
}

static json_t *process_report_json(struct encoding *encoding, const struct process_report *shown)
{
    const struct process_stats *stats = shown->stats;
    const struct process *process = stats->process;
    const struct account_stats *main = main_account(stats);
    uint64_t used_bytes = main ? main->used_bytes : 0;
    json_t *object = json_object();
    json_put(object, "label", json_text(process->label));
    json_put(object, "host", json_text(process->info->host));
    json_put(object, "pid", json_integer(process->info->pid));
    json_put(object, "status", stats->ended ? json_integer(stats->end.status) : json_null());
    json_put(object, "is_snapshot", json_boolean(process->is_snapshot));
    json_put(object, "ran_out", json_boolean(ran_out_of_memory(stats)));
    json_put_u64(object, "offset_ns", process->offset_ns);
    json_put_u64(object, "length_ns", stats->length_ns);
    json_put(object, "memory", json_text(main ? main->title.text : ""));
    json_put_u64(object, "used_bytes", used_bytes);
    json_put_u64(object, "held_bytes", main ? main->peak_bytes[LEVEL_HELD] : 0);
    json_put_u64(object, "peak_ns", main ? main->peak.t_ns : 0);
    json_put(object, "curve", curve_json(&shown->curve, used_bytes, encoding->curve_limit));
    if (shown->detail)
        json_put(object, "detail", detail_json(encoding, shown));
    return object;
}

/* A power of two; the curves of a large run share the samples of eight timelines. */
static size_t curve_limit(size_t limit, size_t process_count)
{
    return UINT64_C(1) << floor_log2(limit * DETAILED_PROCESSES / process_count | 1);
}

static json_t *titles_json(void)
{
    json_t *titles = json_object();
    for (enum share share = 0; share < SHARES; share++)
        json_put(titles, share_key(share), json_text(share_title(share)));
    return titles;
}

json_t *run_report_json(struct run_report *report, size_t limit)
{
    size_t count = report->stats.processes.count;
    struct encoding encoding = {limit, curve_limit(limit, count), json_array(),
                                ADDR_MAP_OF(uint64_t)};
    json_t *object = json_object(), *processes = json_array(), *owners = json_array();
    for (size_t i = 0; i < count; i++)
        json_push(processes, process_report_json(&encoding, &report->processes[i]));
    for (enum owner owner = 0; owner < OWNERS; owner++)
        json_push(owners, json_text(owner_words[owner]));
    json_t *categories = json_array();
    for (enum category each = 0; each < CATEGORIES; each++)
        json_push(categories, json_text(category_titles[each]));
    json_put(object, "categories", categories);
    json_put(object, "version", json_text(MEMPOOL_VERSION));
    json_put_u64(object, "unix_ms", report->stats.run->unix_ns / NS_PER_MS);
    json_put_u64(object, "length_ns", report->stats.length_ns);
    json_put_u64(object, "focus",
                 ranks_focus(&report->ranks, &report->stats) - report->stats.processes.items);
    json_put(object, "owners", owners);
    json_put(object, "share_titles", titles_json());
    json_put(object, "ranks", ranks_json(&report->ranks, TOP_LINES));
    json_put(object, "notices", notices_json());
    json_put(object, "processes", processes);
    json_put(object, "names", encoding.names);
    addr_map_clear(&encoding.name_ids);
    return object;
}
