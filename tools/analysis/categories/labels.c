#include "tools/analysis/categories/labels.h"

#include <stdlib.h>

#include "trace/categories/labeller.h"

static void set_label(void *categories, uint32_t site, uint32_t serial, enum category category)
{
    *label_of(categories, site, serial) = category;
}

static struct labeller *labeller_for(const struct trace *trace)
{
    struct labeller *labeller = must(labeller_new());
    return must(labeller_follow(labeller, trace->ledger, &trace->catalog) ? labeller : NULL);
}

/* Returns a freed block's category. */
static enum category feed(struct labeller *labeller, const struct log_entry *entry)
{
    struct block_change block = {entry->bytes, entry->rounding, entry->site, entry->serial,
                                 entry->tid};
    if (entry->kind == ENTRY_FREE)
        return labeller_note_free(labeller, &block);
    if (entry->kind == ENTRY_ALLOC)
        labeller_note_alloc(labeller, &block);
    else if (entry->kind == ENTRY_FAILURE)
        labeller_note_failure(labeller, entry->site);
    return CATEGORY_OTHER;
}

enum evidence { NO_EVIDENCE, FREED_BEFORE_SUMMARIES, ALLOCATED_AFTER };

static void replay_until_summary(struct categories *categories, struct labeller *labeller,
                                 uint8_t *evidence)
{
    tape_rewind(&categories->tape);
    for (const struct log_entry *entry;
         (entry = tape_next(&categories->tape)) && entry->kind < ENTRY_SET;) {
        enum category category = feed(labeller, entry);
        if (entry->kind != ENTRY_FREE)
            continue;
        set_label(categories, entry->site, entry->serial, category);
        evidence[entry->site] = FREED_BEFORE_SUMMARIES;
    }
}

static void take_usual(struct categories *categories, const struct labeller *labeller,
                       uint32_t site)
{
    categories->sites.items[site].usual = labeller_usual(labeller, site, false);
    categories->sites.items[site].briefest = labeller_usual(labeller, site, true);
}

/* A phase that began during the summaries shows its lifetimes only in the events after them. */
static void replay_rest(struct categories *categories, const struct trace *trace, uint8_t *evidence)
{
    struct labeller *labeller = labeller_for(trace);
    for (const struct log_entry *entry; (entry = tape_next(&categories->tape));) {
        feed(labeller, entry);
        if (entry->kind == ENTRY_ALLOC && evidence[entry->site] == NO_EVIDENCE)
            evidence[entry->site] = ALLOCATED_AFTER;
    }
    for (uint32_t i = 0; i < categories->sites.count; i++)
        if (evidence[i] == ALLOCATED_AFTER && labeller_usual(labeller, i, false) != CATEGORY_OTHER)
            take_usual(categories, labeller, i);
    labeller_free(labeller);
}

static void settle_buckets(struct account_log *account, enum category category)
{
    for (int level = 0; level < BLOCK_LEVELS; level++)
        FOR_EACH (label, &account->labels[level])
            *label = *label == CATEGORY_OF_BUCKETS ? category : *label;
}

void labels_assign(struct categories *categories, const struct trace *trace)
{
    struct labeller *labeller = labeller_for(trace);
    uint8_t *evidence = must_calloc(categories->sites.count + 1, sizeof *evidence); /* by site */
    for (uint32_t i = 0; i < categories->accounts.count; i++)
        labeller_expect_allocs(labeller, i, categories->accounts.items[i].allocs);
    replay_until_summary(categories, labeller, evidence);
    bool is_cut_short = !trace->ended || trace->end.status || categories->has_summary;
    must(labeller_finish(labeller, is_cut_short, set_label, categories) ? labeller : NULL);

    for (uint32_t i = 0; i < categories->accounts.count; i++)
        settle_buckets(&categories->accounts.items[i], labeller_buckets(labeller, i));
    for (uint32_t i = 0; i < categories->sites.count; i++)
        take_usual(categories, labeller, i);
    labeller_free(labeller);
    if (categories->has_summary)
        replay_rest(categories, trace, evidence);
    free(evidence);
}
