/* Finds the lines that hold so much memory that naming them says nothing: a thin allocation
 * wrapper, whose callers are named instead, and a call into a library, which is split into its
 * parts. */
#include <stdlib.h>
#include <string.h>

#include "tools/runs/lines.h"
#include "trace/ledger/phase.h"

enum {
    WRAPPER_DIVISOR = 2, /* a wrapper has over half of its account's bytes */
    SPLIT_DIVISOR = 3,   /* a call is split from a third on */
    MAX_WRAPPERS = 4,    /* one inside the other */
};

static bool is_counted(const struct site *site, const struct account *account)
{
    return site->account == account->index && site_counts_in(site, account_main_level(account));
}

/* Ranks the lines by the bytes that they ever allocated, or else by those that they had at the
 * peak or the end. Returns the total. */
static uint64_t weigh_lines(struct reading *reading, const struct account *account,
                            bool by_allocated, line_amounts *lines)
{
    const struct ledger *ledger = reading->trace.ledger;
    uint64_t total = 0;
    lines->count = 0;
    FOR_EACH_SITE (site, ledger) {
        if (!is_counted(site, account) || !site->tally.allocs)
            continue;
        uint64_t at_peak = site_at_peak(ledger, site, account_main_level(account)).bytes;
        uint64_t bytes = by_allocated ? site->tally.sum_bytes : max_u64(at_peak, site->live.bytes);
        *ARRAY_PUSH(lines) = (struct line_amount){line_of(reading, site->stack), .bytes = bytes};
        total += bytes;
    }
    line_amounts_rank(lines);
    return total;
}

/* Whether no other line of its function allocates. */
static bool is_alone_in_function(const struct line *line, const line_amounts *lines)
{
    if (!*line->function || strcmp(line->function, "<module>") == 0)
        return false;
    FOR_EACH (other, lines)
        if (other->line != line && strcmp(other->line->function, line->function) == 0 &&
            strcmp(other->line->file, line->file) == 0)
            return false;
    return true;
}

/* How many lines call `line` from `levels` frames out, counting up to 2; 0 if it runs a model or
 * calls a library, and so is no thin wrapper. `*caller` is one of them. */
static unsigned count_callers(struct reading *reading, const struct account *account,
                              const struct line *line, unsigned levels, const struct line **caller)
{
    const struct trace *trace = &reading->trace;
    unsigned count = 0;
    FOR_EACH_SITE (site, trace->ledger) {
        if (!is_counted(site, account) || line_of(reading, site->stack) != line)
            continue;
        if (catalog_library_line(&trace->catalog, site->stack).file ||
            site_phase(&trace->catalog, site) != PHASE_OTHER)
            return 0;
        const struct line *outer = caller_of_line(reading, site->stack, levels);
        if (outer && (count == 0 || outer != *caller)) {
            count = min_u64(count + 1, 2);
            *caller = outer;
        }
    }
    return count;
}

static void set_role(struct reading *reading, const struct line *line, enum line_role role)
{
    *(enum line_role *)must(addr_map_put(&reading->line_roles, (uintptr_t)line)) = role;
}

/* Marks the first of `lines` if it is a wrapper, with the wrappers around it up to the frame where
 * the callers differ. */
static bool mark_wrappers(struct reading *reading, const struct account *account,
                          const line_amounts *lines)
{
    const struct line *chain[MAX_WRAPPERS + 1] = {lines->items->line};
    for (unsigned i = 0; i < MAX_WRAPPERS && is_alone_in_function(chain[i], lines); i++) {
        unsigned callers = count_callers(reading, account, chain[0], i + 1, &chain[i + 1]);
        if (callers == 0)
            break;
        if (callers == 1)
            continue;
        for (unsigned j = 0; j <= i; j++)
            set_role(reading, chain[j], LINE_WRAPPER);
        addr_map_clear(&reading->stack_lines);
        return true;
    }
    return false;
}

static bool find_wrappers(struct reading *reading, const struct account *account, bool by_allocated,
                          line_amounts *lines)
{
    uint64_t total = weigh_lines(reading, account, by_allocated, lines);
    return lines->count && lines->items->bytes > total / WRAPPER_DIVISOR &&
           mark_wrappers(reading, account, lines);
}

void lines_choose(struct reading *reading)
{
    const struct ledger *ledger = reading->trace.ledger;
    if (reading->lines_chosen)
        return;
    reading->lines_chosen = true;
    line_amounts lines = {0};
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        if (!find_wrappers(reading, account, false, &lines))
            find_wrappers(reading, account, true, &lines);
        uint64_t total = weigh_lines(reading, account, false, &lines);
        FOR_EACH (each, &lines)
            if (each->bytes > total / SPLIT_DIVISOR && line_role(reading, each->line) == LINE_PLAIN)
                set_role(reading, each->line, LINE_SPLIT);
    }
    free(lines.items);
}
