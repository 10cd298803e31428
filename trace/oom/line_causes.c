/* The causes that lie in the program's own use of memory: tensors left over from an earlier
 * failure, a known mechanism, growth, data kept from between steps, and a step that is larger than
 * those before it. */
#include <stdlib.h>

#include "trace/oom/watch.h"

/* Batches vary by this part of their size without being abnormal. */
enum { ABNORMAL_DIVISOR = 4 };

/* How many of their outermost Python frames two stacks have in common. */
static uint32_t common_frames(const struct catalog *catalog, uint32_t stack, uint32_t other)
{
    const struct python_part *a = stack_python(catalog, stack), *b = stack_python(catalog, other);
    uint32_t count = 0;
    for (; count < a->depth && count < b->depth; count++) {
        struct python_frame x = a->frames[a->depth - 1 - count],
                            y = b->frames[b->depth - 1 - count];
        if (x.function != y.function || x.line != y.line)
            break;
    }
    return count;
}

/* From when on the site's blocks belong to the attempt that failed earlier, whose frames the
 * exception's traceback keeps alive; UINT64_MAX if none do. That attempt is its forward pass, and
 * whatever was made under a call that the present attempt doesn't share. */
static uint64_t attempt_start_ns(const struct oom_watch *watch, const struct ledger *ledger,
                                 const struct catalog *catalog, const struct oom_site *live_site)
{
    const struct past_failure *earlier = &watch->earlier;
    bool has_grown_since = trend_grown_bytes(&watch->trends, ledger, live_site->site) &&
                           trend_rose_after(&watch->trends, live_site->site, earlier->allocs);
    if (has_grown_since || live_site->phase == PHASE_BUILDING ||
        live_site->phase == PHASE_OPTIMIZER || live_site->phase == PHASE_BACKWARD)
        return UINT64_MAX;
    bool is_same_pass =
        watch->last.forward_ns == earlier->forward_ns && watch->report.request_phase != PHASE_OTHER;
    if (live_site->phase == PHASE_FORWARD)
        return is_same_pass ? UINT64_MAX : earlier->forward_ns;
    uint32_t failed = earlier->request.stack;
    uint32_t shared = common_frames(catalog, watch->last.request.stack, failed);
    uint32_t callers =
        stack_python(catalog, failed)->depth - catalog_user_line(catalog, failed).depth;
    return shared + 1 < callers && common_frames(catalog, live_site->stack, failed) > shared
               ? 0
               : UINT64_MAX;
}

static void weigh_leftovers(struct oom_watch *watch, const struct ledger *ledger,
                            const struct catalog *catalog)
{
    struct oom_report *report = &watch->report;
    const struct event *earlier = &watch->earlier.request;
    struct {
        uint64_t from_ns;
        struct oom_site *live_site;
    } *sites = earlier->kind == EVENT_OOM ? calloc(ledger->site_count + 1, sizeof *sites) : NULL;
    if (!sites)
        return;
    for (struct oom_site *at = report->live_sites;
         at < report->live_sites + report->live_site_count; at++) {
        sites[at->site].live_site = at;
        sites[at->site].from_ns = attempt_start_ns(watch, ledger, catalog, at);
    }
    const struct account *account =
        ledger_account(ledger, report->request.device, report->request.memory);
    for (enum level level = LEVEL_LIVE; level <= LEVEL_TENSOR; level++) {
        size_t cursor = 0;
        for (struct live_block block; account_next_block(account, level, &cursor, &block);)
            if (sites[block.site].live_site && sites[block.site].from_ns <= block.t_ns &&
                block.t_ns <= earlier->t_ns)
                sites[block.site].live_site->blamed_bytes[CAUSE_LEFTOVER] += block.size;
    }
    report->earlier_ns = earlier->t_ns;
    free(sites);
}

static bool is_abnormal(uint64_t bytes, uint64_t usual_bytes)
{
    return usual_bytes && bytes > usual_bytes + usual_bytes / ABNORMAL_DIVISOR;
}

static bool is_requests_call(const struct oom_report *report, const struct ledger *ledger,
                             const struct catalog *catalog, const struct site *site)
{
    const struct event *request = &report->request;
    const struct account *account = ledger_account(ledger, request->device, request->memory);
    return site->account == account->index && site_counts_in(site, account_main_level(account)) &&
           catalog_is_same_call(catalog, request->stack, site->stack);
}

/* The request is part of the growth if its call grows, as when a buffer is replaced by a larger
 * one; and part of an abnormal step if its call has always asked for much less. Its size then
 * measures the step better than the live bytes do, which are of only part of the step. */
static void weigh_request(struct oom_watch *watch, const struct ledger *ledger,
                          const struct catalog *catalog)
{
    struct oom_report *report = &watch->report;
    const struct event *request = &report->request;
    uint64_t largest_bytes = 0;
    bool is_usual = false;
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        if (!is_requests_call(report, ledger, catalog, &ledger->sites[i]))
            continue;
        largest_bytes = max_u64(largest_bytes, trend_usual_block_bytes(&watch->trends, ledger, i));
        is_usual |= trend_usual_bytes(&watch->trends, i) > 0;
        report->request_grows |= trend_grown_bytes(&watch->trends, ledger, i) > 0;
    }
    if (is_usual && is_abnormal(request->size, largest_bytes)) {
        report->cause_bytes[CAUSE_ABNORMAL_STEP] += request->size - largest_bytes;
        report->step_ratio = (double)request->size / (double)largest_bytes;
    }
}

/* Under autograd, each layer's output stays live, and so do its casts, cached or not. So the cache
 * is to blame only if several layers have run, and have left nothing but casts. */
static bool only_casts_accumulate(const struct oom_report *report)
{
    const struct mechanism *autocast = &mechanisms[MECHANISM_AUTOCAST_CACHE];
    bool has_layers = false;
    for (size_t i = 0; i < report->live_site_count; i++) {
        const struct oom_site *live_site = &report->live_sites[i];
        has_layers |=
            live_site->mechanism == autocast && live_site->live.count > autocast->fewest_blocks;
        if (live_site->phase == PHASE_FORWARD && live_site->owner == OWNER_TORCH &&
            !live_site->mechanism && live_site->live.count >= autocast->fewest_blocks)
            return false;
    }
    return has_layers;
}

/* A checkpoint on the GPU is waste only beside a model, which is a third of its size or more. */
static bool can_be_given_up(const struct oom_report *report, enum mechanism_id id, uint64_t bytes)
{
    if (id == MECHANISM_TORCH_LOAD)
        return minus_or_zero(report->phase_bytes[PHASE_BUILDING], bytes) >= bytes / 4;
    return id != MECHANISM_AUTOCAST_CACHE || only_casts_accumulate(report);
}

static void weigh_mechanisms(struct oom_report *report, const struct ledger *ledger,
                             const struct catalog *catalog)
{
    const struct account *account =
        ledger_account(ledger, report->request.device, report->request.memory);
    struct mechanism_use uses[MECHANISMS];
    mechanisms_in_use(ledger, catalog, account, LEVELS, uses);
    for (enum mechanism_id id = 0; id < MECHANISMS; id++) {
        uint64_t bytes = uses[id].live.bytes;
        if (bytes > report->cause_bytes[CAUSE_MECHANISM] && can_be_given_up(report, id, bytes)) {
            report->cause_bytes[CAUSE_MECHANISM] = bytes;
            report->mechanism = &mechanisms[id];
        }
    }
    for (size_t i = 0; report->mechanism && i < report->live_site_count; i++) {
        struct oom_site *live_site = &report->live_sites[i];
        if (live_site->mechanism == report->mechanism)
            live_site->blamed_bytes[CAUSE_MECHANISM] = live_site->live.bytes;
    }
}

/* What the program's own code made in an interlude, such as sampling, and still has when a step
 * fails. An optimizer's late state, or a library's workspace, is not the program's to drop. */
static void weigh_kept_data(struct oom_watch *watch, const struct ledger *ledger,
                            const struct catalog *catalog)
{
    struct oom_report *report = &watch->report;
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        if (!is_requests_call(report, ledger, catalog, &ledger->sites[i]))
            continue;
        for (struct oom_site *at = report->live_sites;
             at < report->live_sites + report->live_site_count; at++)
            if (at->owner == OWNER_TORCH && at->phase != PHASE_OPTIMIZER &&
                at->phase != PHASE_BACKWARD && trend_is_interlude(&watch->trends, at->site, i))
                at->blamed_bytes[CAUSE_KEPT_DATA] = at->live.bytes;
    }
}

void oom_weigh_lines(struct oom_watch *watch, const struct ledger *ledger,
                     const struct catalog *catalog)
{
    struct oom_report *report = &watch->report;
    weigh_leftovers(watch, ledger, catalog);
    weigh_mechanisms(report, ledger, catalog);
    weigh_kept_data(watch, ledger, catalog);
    uint64_t usual_sum = 0, phase_growth[PHASES] = {0};
    for (struct oom_site *at = report->live_sites;
         at < report->live_sites + report->live_site_count; at++) {
        uint64_t usual_bytes = trend_usual_bytes(&watch->trends, at->site);
        if (!at->blamed_bytes[CAUSE_KEPT_DATA])
            at->blamed_bytes[CAUSE_GROWTH] = trend_grown_bytes(&watch->trends, ledger, at->site);
        if (!at->blamed_bytes[CAUSE_GROWTH] && is_abnormal(at->live.bytes, usual_bytes)) {
            at->blamed_bytes[CAUSE_ABNORMAL_STEP] = at->live.bytes - usual_bytes;
            usual_sum += usual_bytes;
        }
        phase_growth[at->phase] += at->blamed_bytes[CAUSE_GROWTH];
        for (enum oom_cause cause = CAUSE_LEFTOVER; cause <= CAUSE_ABNORMAL_STEP; cause++)
            report->cause_bytes[cause] += cause == CAUSE_MECHANISM ? 0 : at->blamed_bytes[cause];
    }
    uint64_t half_growth = report->cause_bytes[CAUSE_GROWTH] / 2;
    report->graph_grows = phase_growth[PHASE_FORWARD] > half_growth && ledger_saw_backward(ledger);
    report->models_grow = phase_growth[PHASE_BUILDING] > half_growth;
    if (usual_sum)
        report->step_ratio =
            1 + (double)report->cause_bytes[CAUSE_ABNORMAL_STEP] / (double)usual_sum;
    weigh_request(watch, ledger, catalog);
}
