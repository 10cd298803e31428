/* Gives each block a category, from where it was made (makers.h) and how long it lives (rules.h).
 * The shim's writer thread feeds it as events come, and asks what is live now. The command feeds it
 * a whole trace, and keeps the answer for each block. Its size follows the sites and the live
 * blocks; those that the host has no memory for count as `other`. One thread at a time. */
#pragma once

#include "trace/catalog.h"
#include "trace/categories/category.h"

struct labeller;

struct labeller *labeller_new(void);           /* NULL if the host is out of memory */
void labeller_free(struct labeller *labeller); /* NULL is fine */

/* For a running process. Call right after ledger_apply, if `change` has a sign. It follows only
 * device memory. */
void labeller_observe(struct labeller *labeller, const struct ledger *ledger,
                      const struct catalog *catalog, const struct event *event,
                      const struct change *change);

/* A failure has reached the program, so what is freed next may only be unwinding. */
void labeller_note_failure(struct labeller *labeller, uint32_t account);

/* What the account has in use, at a cost that follows the live blocks. Since their lifetimes aren't
 * over, each goes by the earlier ones of its site. */
struct category_split labeller_split_now(struct labeller *labeller, const struct ledger *ledger,
                                         const struct catalog *catalog,
                                         const struct account *account);

/* The rest is for a whole trace. This comes first; false if the host is out of memory. */
bool labeller_follow(struct labeller *labeller, const struct ledger *ledger,
                     const struct catalog *catalog);

/* What is freed after the last of them may be freed only because the program exits. */
void labeller_expect_allocs(struct labeller *labeller, uint32_t account, uint64_t count);

struct block_change {
    uint64_t bytes;
    uint32_t rounding; /* the part of `bytes` that wasn't asked for */
    uint32_t site, serial, tid;
};

/* In place of a category, for DDP's buckets. Only labeller_buckets can tell theirs, at the end. */
#define CATEGORY_OF_BUCKETS CATEGORIES

void labeller_note_alloc(struct labeller *labeller, const struct block_change *change);
enum category labeller_note_free(struct labeller *labeller, const struct block_change *change);

/* Labels the blocks that were never freed. False if some block was lost for lack of memory. */
typedef void label_fn(void *context, uint32_t site, uint32_t serial, enum category category);
bool labeller_finish(struct labeller *labeller, bool is_cut_short, label_fn *label, void *context);

enum category labeller_buckets(const struct labeller *labeller, uint32_t account);

/* The category that has most of the site's bytes over time; or that of its briefest blocks. */
enum category labeller_usual(const struct labeller *labeller, uint32_t site, bool briefest);
