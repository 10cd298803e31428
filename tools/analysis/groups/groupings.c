#include "tools/analysis/groups/groupings.h"

#include "tools/analysis/groups/labels.h"
#include "trace/format/format.h"

static const struct line *owner_of(struct reading *reading, const struct site *site,
                                   enum block_age age)
{
    (void)age;
    return line_named(reading, owner_words[site->owner]);
}

static struct categories *finished_categories(struct reading *reading)
{
    categories_finish(reading->categories, &reading->trace);
    return reading->categories;
}

static const struct line *category_of(struct reading *reading, const struct site *site,
                                      enum block_age age)
{
    const struct ledger *ledger = reading->trace.ledger;
    bool is_in_ledger = site >= ledger->sites && site < ledger->sites + ledger->site_count;
    enum category category = is_in_ledger
                                 ? category_of_site(finished_categories(reading),
                                                    site - ledger->sites, age == BRIEF_BLOCKS)
                                 : CATEGORY_OTHER;
    return line_named(reading, category_keys[category]);
}

static const struct account_categories *categories_in(struct reading *reading,
                                                      const struct account *account)
{
    return categories_of_account(finished_categories(reading), account->index);
}

static line_amounts rank_split(struct reading *reading, const struct category_split *split)
{
    line_amounts amounts = {0};
    for (enum category each = 0; each < CATEGORIES; each++)
        if (split->of[each].bytes)
            *ARRAY_PUSH(&amounts) =
                (struct line_amount){line_named(reading, category_keys[each]),
                                     split->of[each].bytes, split->of[each].count, .owner = OWNERS};
    line_amounts_rank(&amounts);
    return amounts;
}

static line_amounts categories_at_peak(struct reading *reading, const struct account *account)
{
    return rank_split(reading, &categories_in(reading, account)->at_peak);
}

static line_amounts categories_at_failure(struct reading *reading, const struct account *account)
{
    return rank_split(reading, &categories_in(reading, account)->at_failure);
}

static group_tallies category_tallies(struct reading *reading, const struct account *account)
{
    const struct tally *tallies = categories_in(reading, account)->tallies;
    group_tallies groups = {0};
    for (enum category each = 0; each < CATEGORIES; each++)
        if (tallies[each].allocs)
            *ARRAY_PUSH(&groups) =
                (struct group_tally){line_named(reading, category_keys[each]), tallies[each]};
    return groups;
}

int chosen_grouping;
const char *const grouping_words[] = {"line", "category", "module", "shape", "owner", NULL};

/* In the order of the words. */
static const struct grouping groupings[] = {
    {.of_site = NULL},
    {category_of, categories_at_peak, categories_at_failure, category_tallies},
    {module_of_site, modules_at_peak, modules_at_failure, NULL},
    {shape_of_site, shapes_at_peak, shapes_at_failure, NULL},
    {.of_site = owner_of},
};

const struct grouping *grouping_chosen(void)
{
    return chosen_grouping ? &groupings[chosen_grouping] : NULL;
}
