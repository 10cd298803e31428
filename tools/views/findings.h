/* What `spikes` and `leaks` found, as sentences, tables and JSON. The caller frees each sentence
 * and owns each JSON reference. `top` caps the rows of a ranking. */
#pragma once

#include "tools/analysis/leaks/leaks.h"
#include "tools/analysis/spikes/spikes.h"
#include "tools/output/json.h"

/* "30 steps, from the repeat in the trace; ...", or that nothing repeats. */
char *steps_sentence(const struct steps *steps);

/* The process, its steps and its summary stretches, as text and as {"process", "steps",
 * "summary_stretches"}. */
void print_outline(const struct outline *outline);
json_t *outline_json(const struct outline *outline);

/* {"mem", "dev"}, for the caller to add to. */
json_t *place_json(const struct place *place);

char *spikes_sentence(const struct spikes *spikes, const struct account_spikes *account);
void print_spikes(const struct spikes *spikes, uint64_t top);
json_t *spikes_json(const struct spikes *spikes, uint64_t top);

/* For an account with leaks: how fast it grows and when it is full; and the likely cause with its
 * way out, or NULL. */
char *leaks_sentence(const struct account_leaks *account);
char *leaks_advice(const struct account_leaks *account);
char *verdict_sentence(const struct leaks *leaks); /* for any verdict but VERDICT_GROWS */
extern const char reference_cycle_advice[];
/* "1.50 MiB a step", or "a minute" where steps aren't sure. */
char *growth_phrase(struct growth growth);
void print_leaks(const struct leaks *leaks, uint64_t top, bool stacks);
json_t *leaks_json(const struct leaks *leaks, uint64_t top, bool stacks);

/* Prints a sentence from above, and frees it. */
void print_sentence(char *sentence);
