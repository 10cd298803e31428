/* The choices of --by. To add one, give it a word and a row in groupings.c. The flag is set before
 * any trace is read; from then on any thread may call. */
#pragma once

#include "tools/analysis/categories/categories.h"
#include "tools/runs/grouping.h"

extern int chosen_grouping; /* an index into grouping_words */
extern const char *const grouping_words[];

#define GROUPING_FLAG                                                                       \
    {                                                                                       \
        "by", 0, ARGUMENT_WORD, &chosen_grouping, "what to group memory by (default line)", \
            grouping_words                                                                  \
    }

/* NULL for lines. */
const struct grouping *grouping_chosen(void);

/* For the heading of a column. */
static inline const char *grouping_word(void)
{
    return grouping_words[chosen_grouping];
}
