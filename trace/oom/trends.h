/* How each site's live bytes have developed, in a few counters for each site: enough to tell, when
 * a request fails, growth and an abnormal step from a job that is simply too large. The shim has no
 * history, so this is all that its exit report knows of the past. One thread at a time.
 *
 * A site's allocations fall into rounds. A round ends when the program passes a step mark or starts
 * a forward or backward pass, so the layers of one pass are one round. Outside PyTorch's passes,
 * where steps may not show, it also ends when memory is freed. A model that is made
 * after an earlier one was freed begins a round too. */
#pragma once

#include "trace/ledger/phase.h"

/* All private. */
struct site_trend {
    uint64_t rounds;
    uint64_t passes, frees, own_frees, failures; /* what it saw when it last allocated */
    uint64_t block_bytes;                        /* its largest block, as of then */
    uint64_t high_bytes;                         /* the most live in this round */
    uint64_t usual_bytes;       /* the same over the earlier ones in which nothing failed */
    uint64_t usual_block_bytes; /* its largest block before this round */

    /* The floor is the most that the site has carried from one round into the next. */
    uint64_t floor_bytes, floor_blocks;
    uint64_t last_rise_bytes;
    uint64_t rises, evidence;
    uint64_t risen_at, longest_pause; /* in the program's allocations */
    struct {
        uint64_t floor_bytes, floor_blocks, rises, rounds;
    } earlier[2]; /* when `rounds` was last a power of two, and the time before */

    /* In the program's allocations: its first and last, and when its rounds became usual. */
    uint64_t first_at, last_at, usual_at;
    uint64_t first_backward, last_backward; /* backward passes begun by its first and last */

    struct amount sampled; /* at the last summary */
    uint64_t sampled_allocs;
    uint32_t opening, repeats; /* how often it has allocated since that opening */
    uint8_t phase;             /* enum phase, plus one once it is known */
    bool is_sampled, makes_models;
};

/* Starts zeroed. */
struct trends {
    uint64_t allocs;         /* of memory in use */
    uint64_t forward_passes; /* begun */
    uint64_t forward_ns;     /* when the last one began */

    /* Private. */
    uint64_t forward_at;      /* the same in allocations */
    struct site_trend *sites; /* by index in the ledger */
    uint32_t capacity;
    uint64_t passes, backward_passes, frees, failures;
    uint8_t phase;       /* of the last allocation */
    uint32_t first_site; /* of the forward pass */
    uint32_t openings;   /* allocations by that site */
    bool saw_layers;     /* since its last one */
    bool has_samples;
};

/* Call for every block that begins or ends. Calls malloc, and skips a site if that fails. */
void trends_observe(struct trends *trends, const struct ledger *ledger,
                    const struct catalog *catalog, const struct change *change);

/* Where the trace has summaries instead of events, each is a round. */
void trends_observe_summary(struct trends *trends, const struct ledger *ledger);

/* A request failed. The summary before it is no round, and if it `reached_program`, the rounds
 * under way don't count as usual ones. */
void trends_observe_failure(struct trends *trends, bool reached_program);

void trends_clear(struct trends *trends);

/* What the site has built up, if it was still adding to that until now; else 0. */
uint64_t trend_grown_bytes(const struct trends *trends, const struct ledger *ledger, uint32_t site);

/* Whether its floor rose after the program's first `allocs` allocations. */
bool trend_rose_after(const struct trends *trends, uint32_t site, uint64_t allocs);

/* Whether `site` ran only once `usual_site` had run for several rounds, between two training steps
 * and before the forward pass that is under way: to sample or validate, say. */
bool trend_is_interlude(const struct trends *trends, uint32_t site, uint32_t usual_site);

/* The most that the site had live in earlier rounds; 0 if there were too few to tell, or if it has
 * kept all of that. */
uint64_t trend_usual_bytes(const struct trends *trends, uint32_t site);

/* Its largest block, leaving out a round that is under way. */
uint64_t trend_usual_block_bytes(const struct trends *trends, const struct ledger *ledger,
                                 uint32_t site);
