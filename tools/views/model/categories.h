/* Categories as text and JSON. The text is left out for a program in which no model was found. */
#pragma once

#include "tools/analysis/categories/categories.h"
#include "tools/output/json.h"

/* A table of `split`, one of those in `all`, beside each category's own peak. False if nothing was
 * printed. */
bool print_categories(const struct account_categories *all, const struct category_split *split);

void print_category_changes(const struct account_categories *before,
                            const struct account_categories *after);

/* Adds "categories", "category_peaks" and "categories_estimated". */
void put_categories(json_t *object, const struct account_categories *all,
                    const struct category_split *split);
