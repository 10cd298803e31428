#include "tools/analysis/process_peak.h"

/* Every job loads a few modules, and its size wavers by a few pages. */
#define NOTABLE_BYTES (32 * MIB)
enum { NOTABLE_FRACTION = 20 };

static const char *what_of(const struct site *site)
{
    if (site->level == LEVEL_DRIVER)
        return driver_memory_title(site->via);
    if (site->level == LEVEL_HELD)
        return share_title(SHARE_GRAPH_POOLS);
    return site_counts_in(site, LEVEL_USED) ? share_title(SHARE_OWNER + site->owner)
                                            : framework_titles(site->owner)->segments;
}

static line_amounts lines_of(struct reading *reading, const struct account *account)
{
    const struct ledger *ledger = reading->trace.ledger;
    line_amounts lines = {0};
    FOR_EACH_SITE (site, ledger) {
        struct amount amount = site_at_peak(ledger, site, LEVEL_PROCESS);
        if (site->account == account->index && amount.bytes &&
            (site->level == LEVEL_LIVE || site->level == LEVEL_DRIVER ||
             (site->level == LEVEL_HELD && site->via == VIA_GRAPH))) /* which has no blocks */
            *ARRAY_PUSH(&lines) = (struct line_amount){
                line_of(reading, site->stack), amount.bytes, amount.count, site->stack, site->owner,
                .what = what_of(site)};
    }
    line_amounts_rank(&lines);
    return lines;
}

struct process_peak process_peak_find(struct reading *reading, const struct account *account)
{
    if (account->memory != MEMORY_DEVICE || !account_peak(account, LEVEL_PROCESS))
        return (struct process_peak){0};
    struct process_peak peak = {
        .moment = account->peaks[LEVEL_PROCESS],
        .breakdown = breakdown_at_peak(reading->trace.ledger, account, LEVEL_PROCESS),
        .lines = lines_of(reading, account),
    };
    uint64_t bytes = peak.moment.bytes[LEVEL_PROCESS];
    uint64_t notable_bytes = max_u64(NOTABLE_BYTES, bytes / NOTABLE_FRACTION);
    const struct moment *fullest = &account->peaks[account_main_level(account)];
    peak.is_elsewhere = bytes > fullest->bytes[LEVEL_PROCESS] + notable_bytes;
    peak.is_notable = peak.is_elsewhere || peak.moment.code_bytes > 2 * notable_bytes;
    return peak;
}

char *process_peak_sentence(const struct process_peak *peak, const char *place)
{
    const struct breakdown *breakdown = &peak->breakdown;
    uint64_t used_bytes = peak->moment.bytes[LEVEL_USED], most_bytes = breakdown->remainder_bytes;
    const char *most = "an unexplained remainder";
    for (enum share share = 0; share < SHARES; share++) {
        bool in_use =
            share == SHARE_TENSORS || (share >= SHARE_OWNER && share < SHARE_DRIVER_POOLS);
        if (!in_use && share != SHARE_CONTEXT && breakdown->bytes[share] > most_bytes) {
            most_bytes = breakdown->bytes[share];
            most = breakdown_title(breakdown, share);
        }
    }
    return must_format("The whole process peaked on %s at %s, after %s, with %s in use. Beside the "
                       "context, the largest other part was %s: %s.",
                       place, format_size(breakdown->total_bytes).text,
                       format_duration(peak->moment.t_ns).text, format_size(used_bytes).text, most,
                       format_size(most_bytes).text);
}
