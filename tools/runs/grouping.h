/* --by: what `peak`, `leaks`, `spikes` and `diff` add up by. A group is a struct line with only a
 * name, so that whatever ranks lines can rank groups. tools/analysis/groups/groupings.h has the
 * choices. Any thread may call, after the last item. */
#pragma once

#include "tools/runs/lines.h"

/* A site's blocks may be in several groups, so the caller says which blocks it is about. */
enum block_age { LASTING_BLOCKS, BRIEF_BLOCKS };

struct group_tally {
    const struct line *group;
    struct tally tally;
};

typedef ARRAY_OF(struct group_tally) group_tallies;

struct grouping {
    const struct line *(*of_site)(struct reading *reading, const struct site *site,
                                  enum block_age age);

    /* Exact figures, where groups cut across sites; or NULL, to add up sites. The caller frees the
     * items. */
    line_amounts (*at_peak)(struct reading *reading, const struct account *account);
    line_amounts (*at_failure)(struct reading *reading, const struct account *account);
    group_tallies (*tallies)(struct reading *reading, const struct account *account);
};

/* The site's group; or with no --by, its line. */
static inline const struct line *group_of_site(struct reading *reading, const struct site *site,
                                               enum block_age age, line_fn *line_of_stack)
{
    return reading->grouping ? reading->grouping->of_site(reading, site, age)
                             : line_of_stack(reading, site->stack);
}
