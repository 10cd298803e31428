#include "tools/analysis/categories/labels.h"

#include "trace/categories/labeller.h"

static void set_label(void *categories, uint32_t site, uint32_t serial, enum category category)
{
    *label_of(categories, site, serial) = category;
}

static void replay_tape(struct categories *categories, struct labeller *labeller)
{
    tape_rewind(&categories->tape);
    for (const struct log_entry *entry;
         (entry = tape_next(&categories->tape)) && entry->kind < ENTRY_SET;) {
        struct block_change block = {entry->bytes, entry->rounding, entry->site, entry->serial,
                                     entry->tid};
        if (entry->kind == ENTRY_ALLOC)
            labeller_note_alloc(labeller, &block);
        else if (entry->kind == ENTRY_FREE)
            set_label(categories, entry->site, entry->serial, labeller_note_free(labeller, &block));
        else
            labeller_note_failure(labeller, entry->site);
    }
}

static void settle_buckets(struct account_log *account, enum category category)
{
    for (int level = 0; level < BLOCK_LEVELS; level++)
        FOR_EACH (label, &account->labels[level])
            *label = *label == CATEGORY_OF_BUCKETS ? category : *label;
}

void labels_assign(struct categories *categories, const struct trace *trace)
{
    struct labeller *labeller = must(labeller_new());
    must(labeller_follow(labeller, trace->ledger, &trace->catalog) ? labeller : NULL);
    for (uint32_t i = 0; i < categories->accounts.count; i++)
        labeller_expect_allocs(labeller, i, categories->accounts.items[i].allocs);
    replay_tape(categories, labeller);
    bool is_cut_short = !trace->ended || trace->end.status || categories->has_summary;
    must(labeller_finish(labeller, is_cut_short, set_label, categories) ? labeller : NULL);

    for (uint32_t i = 0; i < categories->accounts.count; i++)
        settle_buckets(&categories->accounts.items[i], labeller_buckets(labeller, i));
    for (uint32_t i = 0; i < categories->sites.count; i++) {
        categories->sites.items[i].usual = labeller_usual(labeller, i, false);
        categories->sites.items[i].briefest = labeller_usual(labeller, i, true);
    }
    labeller_free(labeller);
}
