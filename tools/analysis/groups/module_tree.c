#include "tools/analysis/groups/module_tree.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIKE_DIVISOR = 10,  /* siblings within a tenth of each other fold */
    DIFFERS_DIVISOR = 4, /* one is marked if it is a quarter larger or smaller */
    SMALL_DIVISOR = 200, /* a row has at least this share of all */
    MOST_RANGES = 4,     /* in a folded row's name */
    MOST_DIGITS = 9,
};

struct module {
    const struct nn_module_info *info;
    struct amount amount;
    uint64_t own_bytes;
    struct module *first_child, *next_sibling; /* of those with memory */
    line_amounts shapes;
};

typedef ARRAY_OF(struct module *) module_list;

/* The modules of one row: the copies of a child under folded parents, and siblings that fold. */
struct group {
    module_list modules;
    struct amount amount;
    size_t stem_length; /* of the name, before its number */
    long number;        /* -1 if it has none */
    ARRAY_OF(long) numbers;
    uint64_t each_bytes, usual_bytes;
};

typedef ARRAY_OF(struct group) group_list;

struct tree_builder {
    const struct reading *reading;
    module_tree rows;
    uint64_t small_bytes;
};

static void add_amount(struct amount *sum, struct amount more)
{
    *sum = (struct amount){sum->bytes + more.bytes, sum->count + more.count};
}

static const struct line *take_name(const struct tree_builder *builder, char *text)
{
    const struct line *line = line_named(builder->reading, text);
    free(text);
    return line;
}

static const struct nn_module_info *info_of(const struct group *group)
{
    return group->modules.items[0]->info;
}

static int by_name(const void *a, const void *b)
{
    const struct nn_module_info *x = (*(struct module *const *)a)->info,
                                *y = (*(struct module *const *)b)->info;
    int order = strverscmp(x->name, y->name);
    return order ? order : strcmp(x->class_name, y->class_name);
}

static struct group group_named(const char *name)
{
    size_t length = strlen(name), stem = length;
    while (stem > 0 && length - stem < MOST_DIGITS && isdigit((unsigned char)name[stem - 1]))
        stem--;
    return (struct group){.stem_length = stem,
                          .number = stem < length ? strtol(name + stem, NULL, 10) : -1};
}

/* One group for each name among the children of `parents`. */
static group_list children_of(const module_list *parents)
{
    module_list all = {0};
    FOR_EACH (parent, parents)
        for (struct module *child = (*parent)->first_child; child; child = child->next_sibling)
            *ARRAY_PUSH(&all) = child;
    ARRAY_SORT(&all, by_name);
    group_list groups = {0};
    FOR_EACH (child, &all) {
        if (child == all.items || by_name(child - 1, child) != 0)
            *ARRAY_PUSH(&groups) = group_named((*child)->info->name);
        struct group *group = &groups.items[groups.count - 1];
        *ARRAY_PUSH(&group->modules) = *child;
        add_amount(&group->amount, (*child)->amount);
    }
    free((void *)all.items);
    return groups;
}

/* 0 for siblings that may fold: numbered, with one stem and class. */
static int compare_series(const struct group *x, const struct group *y)
{
    if ((x->number < 0) != (y->number < 0) || x->stem_length != y->stem_length)
        return LARGER_FIRST(2 * x->stem_length + (x->number < 0),
                            2 * y->stem_length + (y->number < 0));
    int order = strncmp(info_of(x)->name, info_of(y)->name, x->stem_length);
    return order ? order : strcmp(info_of(x)->class_name, info_of(y)->class_name);
}

static int by_bytes(const void *a, const void *b)
{
    const struct group *x = a, *y = b;
    return x->amount.bytes != y->amount.bytes ? LARGER_FIRST(x->amount.bytes, y->amount.bytes)
                                              : by_name(x->modules.items, y->modules.items);
}

static int by_series_then_bytes(const void *a, const void *b)
{
    int order = compare_series(a, b);
    return order ? order : by_bytes(a, b);
}

/* Compares each layer that stayed alone with the median of its list, which is sorted by bytes.
 * Unless most are alike, only one that has twice as much stands out. */
static void mark_those_that_differ(struct group *first, const struct group *end)
{
    size_t layers = 0, passed = 0;
    for (const struct group *group = first; group < end; group++)
        layers += group->numbers.count;
    const struct group *median = first;
    while (2 * (passed += median->numbers.count) < layers)
        median++;
    uint64_t usual = median->amount.bytes / median->modules.count;
    bool are_alike = 2 * median->numbers.count > layers;
    for (struct group *group = first; group < end && first->stem_length == 0; group++) {
        uint64_t bytes = group->amount.bytes / group->modules.count;
        uint64_t distance = max_u64(bytes, usual) - min_u64(bytes, usual);
        if (group->numbers.count == 1 &&
            (are_alike ? distance > usual / DIFFERS_DIVISOR : bytes / 2 >= usual))
            group->usual_bytes = usual;
    }
}

static void fold(group_list *groups)
{
    ARRAY_SORT(groups, by_series_then_bytes);
    size_t kept = 0;
    FOR_EACH (group, groups) {
        struct group *last = kept ? &groups->items[kept - 1] : NULL;
        long number = group->number;
        if (last && number >= 0 && compare_series(last, group) == 0 &&
            last->each_bytes - group->amount.bytes <= last->each_bytes / ALIKE_DIVISOR) {
            FOR_EACH (module, &group->modules)
                *ARRAY_PUSH(&last->modules) = *module;
            add_amount(&last->amount, group->amount);
            free((void *)group->modules.items);
        } else {
            group->each_bytes = group->amount.bytes;
            *(last = &groups->items[kept++]) = *group;
        }
        *ARRAY_PUSH(&last->numbers) = number;
    }
    groups->count = kept;
    for (size_t first = 0, end = 0; first < kept; first = end) {
        while (end < kept && compare_series(&groups->items[first], &groups->items[end]) == 0)
            end++;
        mark_those_that_differ(groups->items + first, groups->items + end);
    }
    ARRAY_SORT(groups, by_bytes);
}

static int smaller_first(const void *a, const void *b)
{
    return LARGER_FIRST(*(const long *)b, *(const long *)a);
}

/* "up_proj", or for a fold "{0-1,3}" or "layer{1-4}". */
static char *name_of(struct group *group)
{
    if (group->numbers.count == 1)
        return must_format("%s", info_of(group)->name);
    ARRAY_SORT(&group->numbers, smaller_first);
    const long *at = group->numbers.items, *end = at + group->numbers.count;
    char *name = must_format("%.*s{", (int)group->stem_length, info_of(group)->name);
    for (int ranges = 1; at < end && ranges <= MOST_RANGES; ranges++, at++) {
        const long *first = at;
        while (at + 1 < end && at[1] == at[0] + 1)
            at++;
        const char *after = at + 1 == end ? "}" : ranges == MOST_RANGES ? ",...}" : ",";
        char *longer = at == first ? must_format("%s%ld%s", name, *at, after)
                                   : must_format("%s%ld-%ld%s", name, *first, *at, after);
        free(name);
        name = longer;
    }
    return name;
}

static struct module_row row_of(const struct tree_builder *builder, const struct group *group)
{
    struct module_row row = {.class_name = line_named(builder->reading, info_of(group)->class_name),
                             .amount = group->amount,
                             .usual_bytes = group->usual_bytes,
                             .copies = group->modules.count};
    line_amounts shapes = {0};
    FOR_EACH (module, &group->modules) {
        row.own_bytes += (*module)->own_bytes;
        FOR_EACH (shape, &(*module)->shapes)
            *ARRAY_PUSH(&shapes) = *shape;
    }
    line_amounts_rank(&shapes);
    row.shape = shapes.count ? shapes.items[0].line : NULL;
    free(shapes.items);
    return row;
}

/* A module that has nothing but one child, such as a ModuleList of equal layers, shares its row. */
static void add_row(struct tree_builder *builder, struct module_row row, bool is_only_child)
{
    struct module_row *parent =
        is_only_child && row.depth ? &builder->rows.items[builder->rows.count - 1] : NULL;
    if (parent && parent->own_bytes == 0 && !parent->usual_bytes && parent->copies == 1) {
        row.name = take_name(builder, must_format("%s.%s", parent->name->name, row.name->name));
        row.depth = parent->depth;
        *parent = row;
    } else {
        *ARRAY_PUSH(&builder->rows) = row;
    }
}

static void add_children(struct tree_builder *builder, const module_list *parents, const char *path,
                         uint32_t depth)
{
    group_list groups = children_of(parents);
    fold(&groups);
    struct module_row others = {.depth = depth};
    FOR_EACH (group, &groups) {
        if (group->amount.bytes >= builder->small_bytes) {
            struct module_row row = row_of(builder, group);
            row.name = take_name(builder, name_of(group));
            row.path =
                take_name(builder, must_format("%s%s%s", path, *path ? "." : "", row.name->name));
            row.depth = depth;
            add_row(builder, row, groups.count == 1);
            add_children(builder, &group->modules, row.path->name,
                         builder->rows.items[builder->rows.count - 1].depth + 1);
        } else {
            add_amount(&others.amount, group->amount);
            others.copies += group->numbers.count;
        }
        free((void *)group->modules.items);
        free(group->numbers.items);
    }
    if (others.copies && (depth == 0 || groups.items[0].amount.bytes >= builder->small_bytes)) {
        others.name = others.path = take_name(builder, must_format("(%u smaller)", others.copies));
        others.own_bytes = others.amount.bytes;
        others.copies = 1;
        *ARRAY_PUSH(&builder->rows) = others;
    }
    free(groups.items);
}

module_tree module_tree_of(const struct reading *reading, const label_amounts *labels)
{
    const struct catalog *catalog = &reading->trace.catalog;
    uint32_t last_id = catalog_last_id(catalog, TABLE_NN_MODULE);
    struct module *modules = must_calloc(last_id + 1, sizeof *modules); /* 0 is above the roots */
    FOR_EACH (each, labels) {
        const struct label_info *label = catalog_label(catalog, each->label);
        struct module *module = &modules[module_of_label(reading, label)];
        add_amount(&module->amount, each->amount);
        module->own_bytes += each->amount.bytes;
        if (*label->dtype)
            *ARRAY_PUSH(&module->shapes) =
                (struct line_amount){line_of_shape(reading, label), .bytes = each->amount.bytes};
    }
    struct module *top = modules;
    top->info = &(struct nn_module_info){NO_MODULE_NAME, .class_name = ""};
    struct group outside = {{&top, 1, 1}, .amount = top->amount};
    for (uint32_t id = last_id; id > 0; id--) { /* a parent has a smaller id */
        struct module *module = &modules[id];
        if (module->amount.bytes == 0)
            continue;
        module->info = catalog_nn_module(catalog, id);
        struct module *parent = &modules[module->info->parent];
        add_amount(&parent->amount, module->amount);
        module->next_sibling = parent->first_child;
        parent->first_child = module;
    }

    struct tree_builder builder = {reading, .small_bytes = top->amount.bytes / SMALL_DIVISOR};
    add_children(&builder, &outside.modules, "", 0);
    if (builder.rows.count && outside.amount.bytes) {
        struct module_row row = row_of(&builder, &outside);
        row.name = row.path = line_named(reading, NO_MODULE_NAME);
        row.class_name = NULL;
        *ARRAY_PUSH(&builder.rows) = row;
    }
    for (uint32_t id = 0; id <= last_id; id++)
        free(modules[id].shapes.items);
    free(modules);
    return builder.rows;
}
