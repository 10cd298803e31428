#include "tools/views/model/fit.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/output/table.h"
#include "tools/output/text.h"

static const char *const unit_keys[] = {
    [UNIT_BATCH] = "batch", [UNIT_LENGTH] = "length", [UNIT_PERCENT] = "percent"};

/* "a batch of 8". The caller frees it. */
static char *name_size(const struct growth_model *model, uint64_t size)
{
    if (model->unit == UNIT_PERCENT)
        return must_format("%s%% of the largest recorded batch", format_count(size).text);
    if (model->sequences)
        return must_format("a length of %s (%s tokens in a batch of %s)", format_count(size).text,
                           format_count(size * model->sequences).text,
                           format_count(model->sequences).text);
    return must_format("a %s of %s", unit_keys[model->unit], format_count(size).text);
}

static void add_row(struct table *table, uint64_t recorded, uint64_t largest, const char *title)
{
    if (!recorded && !largest)
        return;
    table_size(table, recorded);
    table_size(table, largest);
    table_text(table, "%s", title);
}

static void print_needs(const struct fit *fit)
{
    static const char *const titles[POWERS] = {"fixed tensors", "tensors that grow in proportion",
                                               "tensors that grow with the square"};
    const struct need *recorded = &fit->recorded, *largest = &fit->largest;
    const char *suffix = fit->model.unit == UNIT_PERCENT ? "%" : "";
    char *left = must_format(">recorded, %s%s", format_count(recorded->batch).text, suffix);
    char *right = must_format(">at %s%s", format_count(largest->batch).text, suffix);
    struct table *table = table_new(left, right, "at the peak", NULL);
    for (int power = 0; power < POWERS; power++)
        add_row(table, recorded->tensor_bytes[power], largest->tensor_bytes[power], titles[power]);
    add_row(table, recorded->slack_bytes, largest->slack_bytes,
            "the allocator's cache and fragmentation");
    add_row(table, recorded->outside_bytes, largest->outside_bytes,
            "the context, modules and libraries");
    add_row(table, need_total(recorded), need_total(largest), "in all");
    table_print(table);
    free(left);
    free(right);
}

static void print_source_of_size(const struct growth_model *model)
{
    if (model->unit == UNIT_PERCENT)
        text_print("The trace doesn't show the size of a batch; --batch states it.");
    if (!model->example.dimensions)
        return;
    printf("The size %s is from tensors such as [", format_count(model->recorded).text);
    for (uint32_t i = 0; i < model->example.dimensions; i++)
        printf("%s%lld", i ? ", " : "", (long long)model->example.sizes[i]);
    puts("]; --batch states another.");
}

void print_fit(const struct fit *fit)
{
    char *size = name_size(&fit->model, fit->largest.batch);
    text_print(fit->fits ? "The most that fits in %s is %s." : "Nothing fits in %s, not even %s.",
               format_size(fit->size_bytes).text, size);
    free(size);
    print_needs(fit);
    if (fit->largest.tensor_bytes[0] != fit->recorded.tensor_bytes[0])
        text_print("The fixed part differs because the peak moves to another moment of the step.");
    print_source_of_size(&fit->model);
}

static json_t *need_json(const struct need *need)
{
    json_t *object = json_object();
    json_put_u64(object, "batch", need->batch);
    json_put_u64(object, "fixed_bytes", need->tensor_bytes[0]);
    json_put_u64(object, "linear_bytes", need->tensor_bytes[1]);
    json_put_u64(object, "quadratic_bytes", need->tensor_bytes[2]);
    json_put_u64(object, "slack_bytes", need->slack_bytes);
    json_put_u64(object, "outside_bytes", need->outside_bytes);
    json_put_u64(object, "total_bytes", need_total(need));
    return object;
}

json_t *fit_json(const struct fit *fit)
{
    uint64_t batch = fit->fits ? fit->largest.batch : 0;
    json_t *object = json_object();
    json_put_u64(object, "size_bytes", fit->size_bytes);
    json_put_u64(object, "batch", batch);
    json_put(object, "unit", json_text(unit_keys[fit->model.unit]));
    json_put(object, "tokens",
             fit->model.sequences ? json_u64(batch * fit->model.sequences) : json_null());
    json_put(object, "recorded", need_json(&fit->recorded));
    json_put(object, "predicted", need_json(&fit->largest));
    return object;
}
