#include "tools/commands/replay_swap.h"

#include <stdlib.h>

#include "base/log.h"
#include "tools/output/json.h"
#include "tools/output/table.h"
#include "tools/output/text.h"
#include "tools/replay/swap_model.h"

enum { CURVE_ROWS = 24, BAR_COLUMNS = 50, MAX_ERROR_PERCENT = 15 };

/* Of the process with the slowest step, which the others of a run wait for. */
struct answer {
    const struct options *options;
    struct swap_prediction limited;
    uint64_t plain_step_ns; /* with no limit */
    uint64_t link_bytes_per_s;
    char doubt[200]; /* why no time is given, for any process; empty if one is */
};

static struct swap_step step_under(const struct swap_workload *workload, struct options options,
                                   uint64_t limit_bytes)
{
    options.limit_bytes = limit_bytes;
    struct swap_step step = swap_predict(workload, &options).step;
    free(step.curve.items);
    return step;
}

static struct swap_step plain_step(struct swap_workload workload, struct options options,
                                   uint64_t peak_bytes)
{
    workload.capacity_bytes = max_u64(workload.capacity_bytes, 2 * peak_bytes);
    return step_under(&workload, options, OPTION_UNLIMITED);
}

static bool matches_record(struct swap_step step)
{
    uint64_t error_ns = step.recorded_ns / 100 * MAX_ERROR_PERCENT;
    return step.ns + error_ns >= step.recorded_ns && step.ns <= step.recorded_ns + error_ns;
}

/* A model that doesn't reproduce the recorded run can't be trusted for another limit. The trace
 * doesn't say which MEMPOOL_SWAP_UNSEEN it had, so either will do. */
static void check_model(struct answer *answer, const struct swap_workload *workload,
                        struct swap_step step)
{
    if (workload->limit_bytes > 0) {
        struct options options = *answer->options;
        options.reserve_percent = 0;
        step = step_under(workload, options, workload->limit_bytes);
        options.swap_unseen = options.swap_unseen == UNSEEN_READ ? UNSEEN_FAULT : UNSEEN_READ;
        if (matches_record(step) ||
            matches_record(step_under(workload, options, workload->limit_bytes)))
            return;
    }
    if (!matches_record(step))
        snprintf(answer->doubt, sizeof answer->doubt,
                 "a recorded step took %s, where the model gives %s",
                 format_duration(step.recorded_ns).text, format_duration(step.ns).text);
}

static void predict(struct reading *reading, void *context)
{
    struct answer *answer = context;
    struct swap_workload workload = swap_workload_read(reading);
    struct swap_prediction prediction = {0};
    if (workload.link.size > 0 && !answer->limited.refused_bytes)
        prediction = swap_predict(&workload, answer->options);
    struct swap_step plain = {0};
    if (prediction.step.ns > 0 && !prediction.refused_bytes) {
        plain = plain_step(workload, *answer->options, prediction.peak_live_bytes);
        prediction.step.ns = max_u64(prediction.step.ns, plain.ns);
        if (prediction.doubt)
            snprintf(answer->doubt, sizeof answer->doubt, "%s", prediction.doubt);
        else
            check_model(answer, &workload, plain);
    }
    if (prediction.refused_bytes || prediction.step.ns > answer->limited.step.ns) {
        free(answer->limited.step.curve.items);
        answer->limited = prediction;
        answer->plain_step_ns = plain.ns;
        answer->link_bytes_per_s = (uint64_t)((double)workload.link.size * NS_PER_S /
                                              (double)max_u64(workload.link.dur_ns, 1));
    } else {
        free(prediction.step.curve.items);
    }
    free(workload.ops.items);
}

/* The highest sample in the row's stretch of time, or else the last one before it. */
static struct swap_sample curve_row(const struct swap_step *step, unsigned row)
{
    uint64_t from_ns = step->ns / CURVE_ROWS * row, to_ns = from_ns + step->ns / CURVE_ROWS;
    struct swap_sample shown = step->curve.items[0];
    FOR_EACH (sample, &step->curve)
        if (sample->t_ns <= from_ns ||
            (sample->t_ns < to_ns && sample->live_bytes > shown.live_bytes))
            shown = *sample;
    shown.t_ns = from_ns;
    return shown;
}

static void print_curve(const struct swap_prediction *prediction)
{
    struct table *table = table_new(">time", ">live", ">on device", "# device  . host", NULL);
    for (unsigned row = 0; row < CURVE_ROWS; row++) {
        struct swap_sample sample = curve_row(&prediction->step, row);
        char bar[BAR_COLUMNS + 1] = "";
        uint64_t unit = prediction->peak_live_bytes / BAR_COLUMNS + 1;
        for (uint64_t column = 0; column < sample.live_bytes / unit; column++)
            bar[column] = column < sample.device_bytes / unit ? '#' : '.';
        table_text(table, "%s", format_duration(sample.t_ns).text);
        table_size(table, sample.live_bytes);
        table_size(table, sample.device_bytes);
        table_text(table, "%s", bar);
    }
    putchar('\n');
    table_print(table);
}

static void print_text(const struct answer *answer, bool curve)
{
    const struct swap_prediction *limited = &answer->limited;
    const struct swap_step *step = &limited->step;
    if (*answer->doubt)
        text_print("Can't tell how long a step would take: %s.", answer->doubt);
    else
        text_print("A step would take %s, against %s with no limit: %.0f%% more.",
                   format_duration(step->ns).text, format_duration(answer->plain_step_ns).text,
                   100.0 * (double)(step->ns - answer->plain_step_ns) /
                       (double)max_u64(answer->plain_step_ns, 1));
    text_print("With %s live at the peak, it holds %s on the device and %s on the host.",
               format_size(limited->peak_live_bytes).text,
               format_size(limited->peak_held_bytes).text,
               format_size(limited->peak_host_bytes).text);
    text_print("Each step evicts %s and prefetches %s, at %s/s, and synchronises %s time%s.",
               format_size(step->out_bytes).text, format_size(step->in_bytes).text,
               format_size(answer->link_bytes_per_s).text, format_count(step->waits).text,
               plural(step->waits));
    if (step->zero_copy_bytes > 0)
        text_print("Another %s stays on the host and is accessed zero-copy.",
                   format_size(step->zero_copy_bytes).text);
    if (curve)
        print_curve(limited);
}

static json_t *curve_json(const struct swap_step *step)
{
    json_t *samples = must(json_array());
    FOR_EACH (sample, &step->curve) {
        json_t *json = must(json_object());
        json_put_u64(json, "t_ns", sample->t_ns);
        json_put_u64(json, "live_bytes", sample->live_bytes);
        json_put_u64(json, "device_bytes", sample->device_bytes);
        json_push(samples, json);
    }
    return samples;
}

static void print_json(const struct answer *answer, bool curve)
{
    const struct swap_prediction *limited = &answer->limited;
    json_t *json = must(json_object());
    json_put_u64(json, "peak_live_bytes", limited->peak_live_bytes);
    json_put_u64(json, "peak_held_bytes", limited->peak_held_bytes);
    json_put_u64(json, "peak_host_bytes", limited->peak_host_bytes);
    if (*answer->doubt) {
        json_put(json, "step_ns", json_null());
        json_put(json, "plain_step_ns", json_null());
        json_put(json, "unknown_because", must(json_string(answer->doubt)));
    } else {
        json_put_u64(json, "step_ns", limited->step.ns);
        json_put_u64(json, "plain_step_ns", answer->plain_step_ns);
    }
    json_put_u64(json, "step_out_bytes", limited->step.out_bytes);
    json_put_u64(json, "step_in_bytes", limited->step.in_bytes);
    json_put_u64(json, "step_in_place_bytes", limited->step.zero_copy_bytes);
    json_put_u64(json, "step_waits", limited->step.waits);
    json_put_u64(json, "link_bytes_per_s", answer->link_bytes_per_s);
    if (curve)
        json_put(json, "curve", curve_json(&limited->step));
    json_print(json);
}

static int report(const struct answer *answer, bool json, bool curve)
{
    if (answer->limited.refused_bytes) {
        log_error("a request of %s doesn't fit, even with swapping",
                  format_size(answer->limited.refused_bytes).text);
        return STATUS_FAILED_CHECK;
    }
    if (answer->limited.step.ns == 0) {
        log_error("the trace has no step to replay; record 10 steps or more with --swap auto");
        return STATUS_BAD_INPUT;
    }
    (json ? print_json : print_text)(answer, curve);
    return STATUS_OK;
}

int replay_swap(const struct invocation *invocation, const struct replay_source *source, bool curve)
{
    if (invocation->options.swap != SWAP_AUTO || source->csv) {
        log_error("only --swap auto can be replayed, and from a trace that was recorded with it");
        return STATUS_BAD_INPUT;
    }
    struct answer answer = {.options = &invocation->options};
    int status = run_analyse_in_order(&source->run, predict, &answer)
                     ? report(&answer, invocation->json, curve)
                     : STATUS_BAD_INPUT;
    free(answer.limited.step.curve.items);
    return status;
}
