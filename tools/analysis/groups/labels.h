/* Memory by its tensors' labels, for --by module and --by shape. One thread at a time. */
#pragma once

#include "tools/runs/grouping.h"

#define NO_MODULE_NAME "(no module)"

struct label_amount {
    uint32_t label;
    uint32_t stack;
    struct amount amount;
};

/* They add up to the account's main level: the last has label 0, and all that has no label. The
 * owner frees the items. */
typedef ARRAY_OF(struct label_amount) label_amounts;

label_amounts labels_at_peak(const struct ledger *ledger, const struct account *account);

/* What a reading keeps for these groupings. */
struct label_groups {
    label_amounts at_failure; /* the last that reached the program, or else the last of all */

    /* Private. */
    bool has_reached_program;
    struct addr_map site_groups;
    uint32_t *later_names; /* by module */
};

struct label_groups *label_groups_new(void);
void label_groups_free(struct label_groups *groups);

/* Call for every item, if `at_failure` is wanted. */
void label_groups_observe(struct label_groups *groups, const struct trace *trace,
                          enum item_kind kind, const struct item *item);

/* The label's module under its last name, since a model may be wrapped after it has allocated, as
 * PEFT does. 0 if it has none. After the last item. */
uint32_t module_of_label(const struct reading *reading, const struct label_info *label);

/* "bfloat16[8, *, 4096]", where * varies; or "(no shape)". */
const struct line *line_of_shape(const struct reading *reading, const struct label_info *label);

/* For struct grouping. A site's group is what all of its labels have in common, as in
 * "Llama.model.layers.*.mlp"; the amounts at a moment are exact. */
const struct line *module_of_site(struct reading *reading, const struct site *site,
                                  enum block_age age);
const struct line *shape_of_site(struct reading *reading, const struct site *site,
                                 enum block_age age);
line_amounts modules_at_peak(struct reading *reading, const struct account *account);
line_amounts shapes_at_peak(struct reading *reading, const struct account *account);
line_amounts modules_at_failure(struct reading *reading, const struct account *account);
line_amounts shapes_at_failure(struct reading *reading, const struct account *account);
