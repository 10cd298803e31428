#include "tools/views/findings/each_process.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/views/holders.h"
#include "tools/views/json.h"
#include "tools/views/process_peak.h"
#include "tools/views/text.h"

struct process_result {
    const struct process *process;
    void *result; /* NULL if it wasn't read */
    double weight;
};

struct survey {
    const struct process_analysis *analysis;
    struct process_result *outcomes; /* the worst first, once all are read */
    size_t count;
    struct compared_run compared;
};

static void analyse(struct reading *reading, void *context)
{
    const struct survey *survey = context;
    struct history *history = history_read(reading);
    void *result = must_calloc(1, survey->analysis->result_size);
    survey->analysis->find(reading, history, result);
    history_free(history);
    survey->outcomes[reading->index] =
        (struct process_result){reading->process, result, survey->analysis->weight(result)};
}

static int worst_first(const void *left, const void *right)
{
    const struct process_result *a = left, *b = right;
    int order = LARGER_FIRST(a->weight, b->weight);
    return order ? order : SMALLER_FIRST(a->process, b->process);
}

static void print_others(const struct survey *survey, uint64_t top)
{
    size_t found = 0;
    while (found < survey->count && survey->outcomes[found].weight > 0)
        found++;
    if (found == 0) {
        text_print("None of the run's %s processes has a finding.",
                   format_count(survey->count).text);
        return;
    }
    putchar('\n');
    text_print("%s of %s processes %s a finding; --rank or --pid shows one in full.",
               format_count(found).text, format_count(survey->count).text,
               found == 1 ? "has" : "have");
    struct table *table = table_new("", "", NULL);
    for (size_t i = 0; i < min_u64(found, top); i++) {
        char *brief = survey->analysis->brief(survey->outcomes[i].result);
        table_text(table, "%s", survey->outcomes[i].process->label);
        table_text(table, "%s", brief);
        free(brief);
    }
    table_print(table);
}

static const struct process_stats *stats_of(const struct survey *survey,
                                            const struct process *process)
{
    const struct run_stats *stats = &survey->compared.stats;
    return &stats->processes.items[process - stats->run->processes.items];
}

static void show(const struct survey *survey, const struct invocation *invocation)
{
    qsort(survey->outcomes, survey->count, sizeof *survey->outcomes, worst_first);
    if (!invocation->json) {
        survey->analysis->print(survey->outcomes[0].result, invocation->top);
        if (survey->analysis->shows_process_peak)
            print_process_peaks(stats_of(survey, survey->outcomes[0].process), invocation->top);
        if (survey->analysis->shows_holders)
            print_recorded_holders(stats_of(survey, survey->outcomes[0].process)->holders,
                                   invocation->top);
        if (survey->count > 1)
            print_others(survey, invocation->top);
        print_roles(&survey->compared, "Peaks by role:", invocation->top);
        return;
    }
    json_t *processes = json_array();
    for (size_t i = 0; i < survey->count; i++) {
        const struct process_result *outcome = &survey->outcomes[i];
        json_t *object = survey->analysis->json(outcome->result, invocation->top);
        if (survey->analysis->shows_holders)
            json_put(object, "holders",
                     holders_json(stats_of(survey, outcome->process)->holders, invocation->top));
        json_push(processes, object);
    }
    json_print(must(json_pack("{s:o, s:o}", "processes", processes, "ranks",
                              ranks_json(&survey->compared.ranks, invocation->top))));
}

int present_each_process(const struct invocation *invocation,
                         const struct process_analysis *analysis)
{
    struct run run;
    if (!run_choose(&run, invocation))
        return STATUS_BAD_INPUT;
    struct survey survey = {analysis,
                            must_calloc(run.processes.count, sizeof(struct process_result)),
                            .count = run.processes.count};
    bool readable = ranks_compare_beside(&survey.compared, &run, analyse, &survey);
    if (readable)
        show(&survey, invocation);
    for (size_t i = 0; i < survey.count; i++) {
        if (survey.outcomes[i].result)
            analysis->clear(survey.outcomes[i].result);
        free(survey.outcomes[i].result);
    }
    free(survey.outcomes);
    compared_run_clear(&survey.compared);
    run_clear(&run);
    return readable ? STATUS_OK : STATUS_BAD_INPUT;
}
