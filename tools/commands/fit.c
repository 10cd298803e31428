/* mempool fit: the largest batch that fits in a given size. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "tools/views/model/fit.h"

enum { MOST_RUNS = 2 };

#define MOST_STATED_BATCH (UINT64_C(1) << 32)

static uint64_t size_bytes;
static const char *stated_batches;

struct fit_input {
    struct run run;
    struct recording recording;
    uint64_t batch; /* 0 unless stated */
};

static bool parse_batches(struct fit_input *inputs, size_t count)
{
    char *copy = must_strdup(stated_batches), *rest = copy;
    bool is_valid = true;
    for (size_t i = 0; i < count && is_valid; i++)
        is_valid = rest && parse_count(strsep(&rest, ","), &inputs[i].batch) && inputs[i].batch &&
                   inputs[i].batch <= MOST_STATED_BATCH;
    is_valid &= !rest;
    free(copy);
    if (!is_valid)
        log_error("--batch takes one whole number for each run, as in --batch %s",
                  count == 1 ? "8" : "4,8");
    return is_valid;
}

static uint64_t largest_step_bytes(const struct recording *recording)
{
    uint64_t bytes = 0;
    FOR_EACH (slot, &recording->slots)
        bytes += slot->most.bytes;
    return bytes;
}

static int answer(struct fit_input *inputs, size_t count, const struct invocation *invocation)
{
    struct fit_input *small = &inputs[0], *large = &inputs[count - 1];
    if (largest_step_bytes(&small->recording) > largest_step_bytes(&large->recording)) {
        small = large;
        large = &inputs[0];
    }
    struct growth_model model =
        growth_find(&large->recording, large->batch, &small->recording, small->batch);
    struct fit fit = {.model = model};
    if (!model.flaw)
        fit = fit_find(&large->recording, &small->recording, model, size_bytes);
    if (fit.model.flaw) {
        log_error("can't tell: %s", fit.model.flaw);
        return STATUS_BAD_INPUT;
    }
    if (invocation->json)
        json_print(fit_json(&fit));
    else
        print_fit(&fit);
    return fit.fits ? STATUS_OK : STATUS_FAILED_CHECK;
}

/* `operand` is NULL for the newest run. Clear the input either way. */
static bool read_input(struct fit_input *input, const char *operand,
                       const struct invocation *invocation)
{
    if (!(operand ? run_choose_from(&input->run, operand, invocation)
                  : run_choose(&input->run, invocation))) {
        input->run = (struct run){0};
        return false;
    }
    if (!recording_read(&input->recording, &input->run))
        return false;
    if (input->recording.flaw)
        log_error("can't tell: %s %s", operand ? operand : "the run", input->recording.flaw);
    return !input->recording.flaw;
}

static int run(const struct invocation *invocation)
{
    size_t count = max_u64(invocation->operand_count, 1);
    if (!size_bytes || count > MOST_RUNS) {
        log_error("fit takes a size and one or two runs: mempool fit --size 24G SMALL LARGE");
        return STATUS_BAD_INPUT;
    }
    struct fit_input inputs[MOST_RUNS] = {0};
    bool is_read = !stated_batches || parse_batches(inputs, count);
    for (size_t i = 0; i < count && is_read; i++)
        is_read = read_input(&inputs[i], invocation->operands[i], invocation);
    int status = is_read ? answer(inputs, count, invocation) : STATUS_BAD_INPUT;
    for (size_t i = 0; i < count; i++) {
        recording_clear(&inputs[i].recording);
        run_clear(&inputs[i].run);
    }
    return status;
}

static const struct flag flags[] = {
    {"size", 0, ARGUMENT_SIZE, &size_bytes, .help = "the GPU memory that the process may use"},
    {"batch", 0, ARGUMENT_TEXT, &stated_batches,
     .help = "each run's largest batch, as in 4,8 (default: from the tensors' shapes)"},
    {0},
};

const struct command fit_command = {
    .name = "fit",
    .operands = "--size SIZE [RUN [RUN]]",
    .summary = "the largest batch that fits in a given size",
    .description =
        "Splits a PyTorch job's peak into what is fixed and what grows with the batch, from two "
        "runs with different batches or from one whose steps vary in size. It replays the tensors "
        "at other sizes through a model of PyTorch's allocator, and counts the context too.\n"
        "It exits 1 if nothing fits. If the runs can't tell, it says what to record and exits 2.",
    .takes = TAKES_TRACES | TAKES_JSON,
    .flags = flags,
    .run = run,
};
