#include "tools/views/mechanisms.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/views/json.h"
#include "tools/views/text.h"

static char *cost_phrase(const struct mechanism_finding *finding)
{
    if (!finding->bytes)
        return must_format("Time goes to %s, %s in %s rounds", finding->mechanism->name,
                           format_duration(finding->dur_ns).text,
                           format_count(finding->times).text);
    if (finding->asked_bytes)
        return must_format("Up to %s is in %s, for requests of %s",
                           format_size(finding->bytes).text, finding->mechanism->name,
                           format_size(finding->asked_bytes).text);
    return must_format("Up to %s is in %s", format_size(finding->bytes).text,
                       finding->mechanism->name);
}

char *mechanism_sentence(const struct mechanism_finding *finding)
{
    char *cost = cost_phrase(finding);
    char *sentence = must_format("%s%s%s: %s.", cost, finding->line ? ", at " : "",
                                 finding->line ? finding->line->name : "", finding->mechanism->how);
    free(cost);
    return sentence;
}

void print_mechanism(const struct mechanism_finding *finding)
{
    char *sentence = mechanism_sentence(finding);
    text_print("%s", sentence);
    print_labelled("Try:", finding->mechanism->way_out);
    free(sentence);
}

void print_mechanisms(const mechanism_findings *findings, bool only_memory)
{
    FOR_EACH (finding, findings) {
        if (only_memory && !finding->bytes)
            continue;
        putchar('\n');
        print_mechanism(finding);
    }
}

json_t *mechanisms_json(const mechanism_findings *findings)
{
    json_t *array = json_array();
    FOR_EACH (finding, findings) {
        char *sentence = mechanism_sentence(finding);
        json_t *object = json_object();
        json_put(object, "mechanism", json_text(finding->mechanism->key));
        json_put(object, "explanation", json_text(sentence));
        json_put(object, "advice", json_text(finding->mechanism->way_out));
        json_put(object, "line", line_json(finding->line));
        json_put_u64(object, "bytes", finding->bytes);
        json_put(object, "asked_bytes",
                 finding->asked_bytes ? json_u64(finding->asked_bytes) : json_null());
        json_put_u64(object, "dur_ns", finding->dur_ns);
        json_push(array, object);
        free(sentence);
    }
    return array;
}
