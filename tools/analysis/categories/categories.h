/* Tells what each block of a PyTorch program is for: parameters, gradients, activations and so on.
 * Its stack says where it was made, and its lifetime says the rest (trace/categories), so the
 * full answer is known only at the end of the trace. Memory use is one byte for each allocation.
 * One thread at a time.
 *
 *     struct categories *categories = categories_new();
 *     while ((kind = reading_next(reading, &item)) > ITEM_END)
 *         categories_observe(categories, &reading->trace, kind, &item);
 *     categories_finish(categories, &reading->trace);
 */
#pragma once

#include "trace/categories/category.h"
#include "trace/read/reader.h"

struct account_categories {
    struct category_split at_peak, at_failure; /* the last failure that reached the program */
    uint64_t most_bytes[CATEGORIES];           /* each at its own highest */
    struct tally
        tallies[CATEGORIES]; /* counts and sizes of allocations, but for those in summaries */
    bool has_model;          /* some block was a parameter, gradient, state, activation or cache */
};

struct categories;

struct categories *categories_new(void);
void categories_free(struct categories *categories); /* NULL is fine */
void categories_observe(struct categories *categories, const struct trace *trace,
                        enum item_kind kind, const struct item *item);

/* After the last item. Later calls do nothing. */
void categories_finish(struct categories *categories, const struct trace *trace);

/* The rest is for after categories_finish. */
const struct account_categories *categories_of_account(const struct categories *categories,
                                                       uint32_t account);

/* After ledger_replace_peaks with the moment at `t_ns`: makes each `at_peak` follow. */
void categories_replace_peaks(struct categories *categories, const struct ledger *ledger,
                              uint64_t t_ns);

/* The category that has most of the site's bytes over time; or that of its briefest blocks. */
enum category category_of_site(const struct categories *categories, uint32_t site, bool briefest);

/* Calls `visit` with an account's split after each change, in order of time. */
typedef void split_fn(void *context, uint32_t account, uint64_t t_ns,
                      const struct category_split *split);
void categories_replay(struct categories *categories, split_fn *visit, void *context);
