/* mempool plan: static memory planning, which gives offsets to blocks of known lifetimes. */
#include <inttypes.h>

#include "base/log.h"
#include "tools/command.h"
#include "tools/output/file.h"
#include "tools/output/json.h"
#include "tools/output/table.h"
#include "tools/output/text.h"
#include "tools/plan/from_trace.h"
#include "tools/replay/source.h"
#include "tools/runs/overwrite.h"

#define NOT_GIVEN UINT64_MAX

enum {
    TRACE_ALIGNMENT = 512, /* what the driver and PyTorch give; a CSV file's unit is unknown */
    MAX_EFFORT = 1000000,
};

static const char *output_path;
static uint64_t alignment = NOT_GIVEN, effort = PLAN_DEFAULT_EFFORT, device = ANY_DEVICE;

struct result {
    struct plan_csv plan;
    struct plan_origin origin; /* all zero for a CSV file */
    struct plan_settings settings;
    struct plan_totals totals;
};

static void print_json(const struct result *result)
{
    json_t *json = must(json_object());
    json_put_u64(json, "blocks", result->plan.blocks.count);
    json_put_u64(json, "total_bytes", result->totals.total_bytes);
    json_put_u64(json, "lower_bound_bytes", result->totals.lower_bound_bytes);
    json_put(json, "ratio",
             json_ratio(result->totals.total_bytes, result->totals.lower_bound_bytes));
    json_put_u64(json, "alignment_bytes", result->settings.alignment);
    if (result->origin.process) {
        json_put(json, "process", json_text(result->origin.process->label));
        json_put_u64(json, "device", (uint64_t)result->origin.device);
        json_put(json, "tensors", json_boolean(result->origin.tensors));
        json_put_u64(json, "summary_stretches", result->origin.gap_count);
    }
    json_print(json);
}

static void add_row(struct table *table, const char *name, uint64_t bytes)
{
    table_text(table, "%s", name);
    table_size(table, bytes);
    table_text(table, "%" PRIu64 " bytes", bytes);
}

static void print_text(const struct result *result)
{
    uint64_t total = result->totals.total_bytes, bound = result->totals.lower_bound_bytes;
    size_t count = result->plan.blocks.count;
    if (total == bound)
        text_print("Placed %s block%s in %s, the least possible.", format_count(count).text,
                   plural(count), format_size(total).text);
    else
        text_print("Placed %s blocks in %s, %.4f times the lower bound.", format_count(count).text,
                   format_size(total).text, (double)total / (double)bound);
    struct table *table = table_new("", ">", ">", NULL);
    add_row(table, "total", total);
    add_row(table, "lower bound (peak live)", bound);
    table_print(table);

    const struct plan_origin *origin = &result->origin;
    if (origin->process)
        text_print("These are the %s of %s on device %d, aligned to %s.",
                   origin->tensors ? "tensors and other blocks" : "blocks", origin->process->label,
                   origin->device, format_size(result->settings.alignment).text);
}

static bool flags_agree(const struct invocation *invocation)
{
    if (alignment != NOT_GIVEN && __builtin_popcountll(alignment) != 1)
        log_error("--align %" PRIu64 " is not a power of two; use 1, 256, 512, 2M or the like",
                  alignment);
    else if (effort > MAX_EFFORT)
        log_error("--effort %" PRIu64 " is too much; use 0 to %d", effort, MAX_EFFORT);
    else if (invocation->json && output_is_stdout(output_path))
        log_error("--json and -o - both need standard output; give -o a file");
    else
        return true;
    return false;
}

static bool read_blocks(struct result *result, const struct replay_source *source)
{
    if (source->csv)
        return plan_csv_read(&result->plan, source->csv, source->name);
    if (!plan_blocks_read(&result->plan, &result->origin, &source->run, device))
        return false;
    if (result->origin.gap_count > 0)
        log_error("%s is partly in summary, and the plan lacks the blocks of those stretches; "
                  "record with MEMPOOL_TRACE_LIMIT=none",
                  result->origin.process->name);
    return true;
}

static bool place(struct result *result)
{
    uint64_t usual_alignment = result->origin.process ? TRACE_ALIGNMENT : 1;
    result->settings.alignment = alignment == NOT_GIVEN ? usual_alignment : alignment;
    result->settings.effort = (uint32_t)effort;
    size_t count = result->plan.blocks.count;
    enum plan_status status =
        plan_place(result->plan.blocks.items, count, &result->settings, &result->totals);
    if (status == PLAN_TOO_LARGE && count > PLAN_MAX_BLOCKS)
        log_error("a plan takes at most %s blocks, not %s; record fewer steps",
                  format_count(PLAN_MAX_BLOCKS).text, format_count(count).text);
    else if (status == PLAN_TOO_LARGE)
        log_error("the sizes add up to more than 2^62 bytes, the most that a plan takes");
    else if (status != PLAN_OK) /* the blocks were checked as they were read */
        log_error("the host has too little memory to plan %s blocks", format_count(count).text);
    return status == PLAN_OK;
}

static int plan(const struct invocation *invocation)
{
    struct replay_source source;
    if (!flags_agree(invocation) || !source_open(&source, invocation))
        return STATUS_BAD_INPUT;
    struct result result = {0};
    bool done = (!output_path || output_is_safe_to_write(output_path, invocation, &source.run)) &&
                read_blocks(&result, &source) && place(&result) &&
                (!output_path || output_write(output_path, plan_csv_print, &result.plan));
    if (done && output_is_stdout(output_path))
        log_info("total %" PRIu64 " bytes, lower bound %" PRIu64, result.totals.total_bytes,
                 result.totals.lower_bound_bytes);
    else if (done)
        (invocation->json ? print_json : print_text)(&result);
    plan_csv_clear(&result.plan);
    source_close(&source);
    return done ? STATUS_OK : STATUS_BAD_INPUT;
}

const struct command plan_command = {
    .name = "plan",
    .operands = "[TRACE... | CSV]",
    .summary = "give blocks of known lifetimes offsets, in as little memory as possible",
    .description =
        "Gives each block an offset so that blocks that are live together don't overlap, and "
        "prints the total beside the lower bound, the peak of live bytes.\n"
        "A CSV file has the columns id, lower, upper and size; a block is live for lower <= t < "
        "upper. Of a run, the process and device with the highest peak are planned.",
    .takes = TAKES_JSON | TAKES_TRACES,
    .flags =
        (const struct flag[]){
            {"output", 'o', ARGUMENT_PATH, &output_path,
             .help = "write the rows with a column offset; - is standard output"},
            {"align", 0, ARGUMENT_SIZE, &alignment,
             .help = "round sizes and offsets to this power of two (default 1; 512 for a trace)"},
            {"effort", 0, ARGUMENT_COUNT, &effort,
             .help = "how long to improve the first plan (default 100, about a second)"},
            {"device", 0, ARGUMENT_COUNT, &device, .help = "plan this device of a trace"},
            {0}},
    .run = plan,
};
