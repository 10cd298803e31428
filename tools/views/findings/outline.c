/* A process's steps and summary stretches, which `leaks` and `spikes` both show. */
#include <stdlib.h>

#include "tools/views/findings.h"
#include "tools/views/json.h"
#include "tools/views/text.h"
#include "trace/format/format.h"

char *steps_sentence(const struct steps *steps)
{
    if (steps->only_layers)
        return must_strdup(
            "No steps: there are no marks, and too few passes of the model to show a repeat.");
    if (steps->only_building)
        return must_strdup(
            "No steps: there are no marks, and the run does little but build a model.");
    if (steps->source == STEPS_NONE)
        return must_strdup("No steps: there are no marks, and nothing in the trace repeats.");
    return must_format("%s steps, from %s.", format_count(steps->count).text,
                       steps->source == STEPS_MARKED ? "the program's marks"
                                                     : "the repeat in the trace");
}

void print_sentence(char *sentence)
{
    text_print("%s", sentence);
    free(sentence);
}

void print_outline(const struct outline *outline)
{
    char *steps = steps_sentence(&outline->steps);
    text_print("%s: %s", outline->process->label, steps);
    free(steps);
    print_gaps(outline->process, outline->gaps.items, outline->gaps.count);
}

static json_t *steps_json(const struct steps *steps)
{
    static const char *const sources[] = {
        [STEPS_NONE] = "none", [STEPS_MARKED] = "marks", [STEPS_REPEAT] = "repeat"};
    json_t *object = json_object();
    json_put(object, "source", json_text(sources[steps->source]));
    json_put_u64(object, "count", steps->count);
    json_put_u64(object, "whole", minus_or_zero(steps->boundaries, 1));
    json_put_u64(object, "mean_allocs", steps->mean_allocs);
    json_put_u64(object, "mean_ns", steps->mean_ns);
    return object;
}

json_t *outline_json(const struct outline *outline)
{
    json_t *object = json_object();
    json_put(object, "process", process_json(outline->process));
    json_put(object, "steps", steps_json(&outline->steps));
    json_put(object, "summary_stretches", gaps_json(outline->gaps.items, outline->gaps.count));
    return object;
}

json_t *place_json(const struct place *place)
{
    json_t *object = json_object();
    json_put(object, "mem", json_text(memory_words[place->memory]));
    json_put(object, "dev", place->device == NO_DEVICE ? json_null() : json_u64(place->device));
    return object;
}
