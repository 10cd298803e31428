/* What `leaks` found, as sentences and tables. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/analysis/groups/groupings.h"
#include "tools/views/findings.h"
#include "tools/views/source_text.h"
#include "tools/views/text.h"
#include "trace/oom/breakdown.h"

const char reference_cycle_advice[] =
    "Blocks pile up and are then freed in bursts, as when only the garbage collector can free "
    "them. Look for a reference cycle around them (an object that refers to itself, a stored "
    "exception, a closure), or a list or a running `total += loss` that is reset now and then.";

static const struct {
    const char *title, *advice;
} kinds[GROWTH_KINDS] = {
    [GROWTH_IN_USE] = {"Memory in use", NULL},
    [GROWTH_FRAMEWORK_CACHE] =
        {NULL, /* the framework's */
         "Its tensors don't grow, so freed blocks aren't being reused. PyTorch caches a block for "
         "the stream that allocated it: if the loop makes new streams, make them once instead. If "
         "sizes keep changing, pad them to a few, or use expandable segments."},
    [GROWTH_DRIVER] = {"The driver's own memory",
                       "Each stream, graph, context and loaded module takes device memory until it "
                       "is destroyed. Reuse or destroy those made here; if the line calls compiled "
                       "code, stop it from compiling again on every call."},
    [GROWTH_UNEXPLAINED] = {"Unexplained memory",
                            "NVML counts it for this process, but no call that the shim sees "
                            "accounts for it. Run with --audit to look for missed allocations."},
    [GROWTH_DRIVER_POOLS] =
        {"What the driver reserves",
         "The blocks in use don't grow, but cudaMallocAsync's pools do. Make one pool and reuse "
         "it, or "
         "destroy each with cudaMemPoolDestroy; with one pool, lower its release threshold."},
};

char *growth_phrase(struct growth growth)
{
    if (growth.per_step >= 1)
        return must_format("%s a step", format_size(whole_bytes(growth.per_step)).text);
    return must_format("%s a minute", format_size(whole_bytes(growth.per_second * 60)).text);
}

static char *time_left(const struct account_leaks *account)
{
    uint64_t steps = leaks_left(account, account->growth.per_step);
    uint64_t ns = leaks_left(account, account->growth.per_second / NS_PER_S);
    if (ns == UINT64_MAX)
        return must_strdup("");
    if (steps == UINT64_MAX)
        return must_format(" At that rate it is full in about %s.", format_duration(ns).text);
    return must_format(" At that rate it is full in about %s more step%s (%s).",
                       format_count(steps).text, plural(steps), format_duration(ns).text);
}

char *leaks_sentence(const struct account_leaks *account)
{
    const char *title = kinds[account->lines.items->kind].title;
    if (!title)
        title = framework_titles(account->lines.items->owner)->cache;
    FOR_EACH (leak, &account->lines)
        title = leak->kind == account->lines.items->kind ? title : "Memory";
    char *growth = growth_phrase(account->growth), *left = time_left(account);
    char *sentence = must_format("%s on %s grows by %s, %s %s.%s", title, account->place.title.text,
                                 growth, account->lines.count > 1 ? "most at" : "at",
                                 account->lines.items->line->name, left);
    free(left);
    free(growth);
    return sentence;
}

char *leaks_advice(const struct account_leaks *account)
{
    const struct leak *fastest = account->lines.items;
    if (account->retained_graph && account->keeps_gradients)
        return must_strdup(
            "What the forward and backward passes allocate grows together. If "
            "`backward(create_graph=True)` is called, each tensor and its .grad keep each other "
            "alive: "
            "use `torch.autograd.grad`, or set .grad to None. Otherwise look for what keeps "
            "the gradients, or the tensors that have them.");
    if (account->retained_graph)
        return must_strdup("Many forward-pass allocations grow together, so each step's autograd "
                           "graph is probably "
                           "being kept, as by `total += loss`. Keep `loss.item()` or "
                           "`loss.detach()`, and evaluate "
                           "under `torch.no_grad()`.");
    FOR_EACH (leak, &account->lines)
        if (leak->mechanism && leak->line == fastest->line)
            return must_format("That is %s: %s. Way out: %s.", leak->mechanism->name,
                               leak->mechanism->how, leak->mechanism->way_out);
    if (fastest->kind == GROWTH_DRIVER_POOLS && fastest->via == VIA_GRAPH)
        return must_strdup(
            "What a graph allocates with cudaMallocAsync outlives the graph, even with "
            "cudaGraphInstantiateFlagAutoFreeOnLaunch. Free it with cudaFreeAsync, in "
            "the graph or after its last launch.");
    if (fastest->kind == GROWTH_FRAMEWORK_CACHE && fastest->in_private_pool)
        return must_strdup(
            "Each CUDA graph or MemPool keeps a private pool for as long as it lives. "
            "Capture once and replay, delete the graphs that are done with, or give them one "
            "pool.");
    if (fastest->kind == GROWTH_FRAMEWORK_CACHE && owner_has_arrays(fastest->owner))
        return must_strdup("Its arrays don't grow, so freed blocks aren't being reused. If sizes "
                           "keep changing, pad them to a few; if the loop makes new streams, make "
                           "them once instead.");
    if (fastest->via == VIA_MODULE && fastest->owner == OWNER_DNN)
        return must_strdup("Those aren't tensors: cuDNN compiles and keeps kernels for each "
                           "new input shape. That stops once it has met them all; to stop it "
                           "sooner, pad the inputs to a few shapes.");
    if (fastest->kind == GROWTH_IN_USE && fastest->owner == OWNER_TORCH &&
        fastest->place.memory == MEMORY_DEVICE)
        return must_format("Look for what keeps this line's tensors. A slice keeps the whole "
                           "tensor, unless it is cloned%s.",
                           account->trains
                               ? "; and a value computed from them, such as a running average of a "
                                 "loss, keeps them in its autograd graph, unless it is detached"
                               : "");
    return must_strdup(kinds[fastest->kind].advice);
}

char *verdict_sentence(const struct leaks *leaks)
{
    if (leaks->verdict == VERDICT_NONE)
        return must_strdup("No leaks: nothing keeps growing.");
    if (leaks->verdict == VERDICT_LEVELS_OFF) {
        const struct leak *most = leaks->levelled.items;
        return must_format(
            "No leaks: what grew has levelled off, most at %s, which reached %s %s.",
            most->line->name, format_size(most->live.bytes).text,
            phrase_when((uint64_t)most->until.t_ns, (uint64_t)most->until.steps).text);
    }
    char *reason = leaks_undecided_reason(leaks, UINT32_MAX);
    const char *clause = reason;
    for (int spot = BLIND_SPOTS; spot--;)
        if (leaks->blind_spots[spot] && (!reason || spot < BLIND_NOT_WHOLE))
            clause = blind_spot_texts[spot].reason;
    char *sentence = must_format("Can't tell whether this process leaks, since %s.", clause);
    free(reason);
    return sentence;
}

static void table_growth(struct table *table, struct growth growth)
{
    char *phrase = growth_phrase(growth);
    table_text(table, "%s", phrase);
    free(phrase);
}

static void table_line(struct table *table, const struct leak *leak)
{
    table_text(table, "%s", leak->line->name);
    table_source(table, leak->line);
    if (leak->library_line)
        table_note(table, leak->library_line->name);
}

static void print_stacks(const leak_list *lines, uint64_t top)
{
    for (size_t i = 0; i < min_u64(top, lines->count); i++)
        print_stack(lines->items[i].line, &lines->items[i].frames);
}

/* What grows: a number of blocks in use, or the kind of other memory. */
static void table_what(struct table *table, const struct leak *leak)
{
    if (leak->kind == GROWTH_IN_USE)
        table_count(table, leak->live.count);
    else
        table_text(table, "%s", leak_what(leak));
}

static void print_lines(const leak_list *lines, const char *rate_heading, uint64_t top, bool stacks)
{
    struct table *table = table_new(rate_heading, ">live", ">blocks", grouping_word(), NULL);
    for (const struct leak *leak = lines->items; leak < lines->items + min_u64(top, lines->count);
         leak++) {
        table_growth(table, leak->growth);
        table_size(table, leak->live.bytes);
        table_what(table, leak);
        table_line(table, leak);
    }
    table_print(table);
    if (lines->count > top)
        text_print("  and %s more", format_count(lines->count - top).text);
    print_stacks(lines, stacks ? top : 0);
}

static void print_sawtooths(const struct account_leaks *account, uint64_t top, bool stacks)
{
    text_print("Growth on %s is freed in bursts, most at %s.", account->place.title.text,
               account->sawtooths.items->line->name);
    struct table *table = table_new(">grows by", ">up to", ">bursts", grouping_word(), NULL);
    for (size_t i = 0; i < min_u64(top, account->sawtooths.count); i++) {
        const struct leak *leak = &account->sawtooths.items[i];
        table_growth(table, leak->growth);
        table_size(table, leak->sawtooth.most_bytes);
        table_count(table, leak->sawtooth.bursts);
        table_line(table, leak);
    }
    table_print(table);
    text_print("%s", reference_cycle_advice);
    print_stacks(&account->sawtooths, stacks ? top : 0);
}

void print_leaks(const struct leaks *leaks, uint64_t top, bool stacks)
{
    if (leaks->verdict != VERDICT_GROWS)
        print_sentence(verdict_sentence(leaks));
    FOR_EACH (account, &leaks->accounts) {
        if (account->lines.count) {
            print_sentence(leaks_sentence(account));
            print_lines(&account->lines, ">grows by", top, stacks);
            char *advice = leaks_advice(account);
            if (advice)
                print_sentence(advice);
            putchar('\n');
        }
        if (account->sawtooths.count) {
            print_sawtooths(account, top, stacks);
            putchar('\n');
        }
    }
    if (leaks->caches.count)
        print_lines(&leaks->caches, ">a cache or a leak", top, stacks);
    if (leaks->temporaries.count)
        print_lines(&leaks->temporaries, ">freed, but larger by", top, stacks);
    if (leaks->undecided.count)
        print_lines(&leaks->undecided, ">may grow by", top, stacks);
    if (leaks->verdict == VERDICT_LEVELS_OFF)
        print_lines(&leaks->levelled, ">grew by", top, stacks);
    print_outline(&leaks->outline);
}
