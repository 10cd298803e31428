/* mempool trim: asks a running process to give its cache back to the driver. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/units.h"
#include "tools/alloc.h"
#include "tools/launch/running.h"
#include "tools/output/json.h"

struct answer {
    struct control_trimmed trimmed;
    struct breakdown left; /* zero if its trace is off */
};

typedef ARRAY_OF(struct answer) answers;

static bool trim_process(uint32_t pid, answers *all)
{
    struct control_address *addresses;
    size_t count = control_list(&addresses);
    struct control_request request = {.kind = CONTROL_TRIM, .trim.pinned_too = true};
    int error = 0;
    for (size_t i = 0; i < count && (!error || error == ESRCH); i++) {
        struct control_reply reply;
        struct live_totals totals;
        if ((error = running_ask(&addresses[i], pid, request, &reply, NULL)))
            continue;
        struct answer *answer = ARRAY_PUSH(all);
        answer->trimmed = reply.trimmed;
        if (running_totals(&addresses[i], pid, &totals) == 0)
            answer->left = totals.breakdown;
    }
    free(addresses);
    if (error == ETIMEDOUT)
        log_error("process %u doesn't answer; if it is stopped, it will trim once it continues",
                  pid);
    else if (error && error != ESRCH)
        log_error("process %u didn't trim: %s", pid, strerror(error));
    else if (all->count == 0)
        running_log_no_socket(pid);
    else
        return true;
    return false;
}

static int by_device(const void *a, const void *b)
{
    const struct answer *left = a, *right = b;
    return SMALLER_FIRST(left->trimmed.device, right->trimmed.device);
}

static void print_text(const answers *all, uint64_t pinned_bytes)
{
    FOR_EACH (answer, all) {
        const struct control_trimmed *gpu = &answer->trimmed;
        printf("GPU %d: released %s; the process still holds %s\n", gpu->device,
               format_size(gpu->released_bytes).text, format_size(gpu->held_bytes).text);
        if (gpu->cached_bytes > 0)
            printf("  %s of that is cache, which can't go while its kernels may be running\n",
                   format_size(gpu->cached_bytes).text);
        if (answer->left.bytes[SHARE_FRAMEWORK_CACHE] > 0)
            printf("  %s of that is %s, which trim leaves; `mempool pause` frees the GPU\n",
                   format_size(answer->left.bytes[SHARE_FRAMEWORK_CACHE]).text,
                   breakdown_title(&answer->left, SHARE_FRAMEWORK_CACHE));
    }
    if (pinned_bytes > 0)
        printf("Pinned memory: released %s\n", format_size(pinned_bytes).text);
}

static void print_json(uint64_t pid, const answers *all, uint64_t pinned_bytes)
{
    json_t *gpus = json_array();
    FOR_EACH (answer, all) {
        const struct control_trimmed *gpu = &answer->trimmed;
        json_push(gpus,
                  json_pack("{s:i, s:o, s:o, s:o}", "device", gpu->device, "released_bytes",
                            json_u64(gpu->released_bytes), "held_bytes", json_u64(gpu->held_bytes),
                            "cached_bytes", json_u64(gpu->cached_bytes)));
    }
    json_print(json_pack("{s:o, s:o, s:o}", "pid", json_u64(pid), "devices", gpus,
                         "released_pinned_bytes", json_u64(pinned_bytes)));
}

static int run(const struct invocation *invocation)
{
    uint64_t pid = running_pid("trim", invocation), pinned_bytes = 0, cached_bytes = 0;
    if (!pid)
        return STATUS_BAD_INPUT;
    answers all = {0};
    bool answered = trim_process(pid, &all);
    FOR_EACH (answer, &all) {
        pinned_bytes += answer->trimmed.released_pinned_bytes;
        cached_bytes += answer->trimmed.cached_bytes;
    }
    if (answered) {
        ARRAY_SORT(&all, by_device);
        if (invocation->json)
            print_json(pid, &all, pinned_bytes);
        else
            print_text(&all, pinned_bytes);
    }
    free(all.items);
    return !answered ? STATUS_BAD_INPUT : cached_bytes > 0 ? STATUS_FAILED_CHECK : STATUS_OK;
}

const struct command trim_command = {
    .name = "trim",
    .operands = "PID",
    .summary = "make a running process give its cache back",
    .description = "Asks a process under the shim to give the memory that the pool has cached back "
                   "to the driver, on every GPU that it uses. A framework's own cache, such as "
                   "PyTorch's, stays. Exits 1 if running work kept some from being released.",
    .takes = TAKES_JSON,
    .run = run,
};
