/* Bytes added up by line. */
#include <stdlib.h>
#include <string.h>

#include "tools/runs/grouping.h"

static int by_line_then_bytes(const void *a, const void *b)
{
    const struct line_amount *x = a, *y = b;
    if (x->line != y->line)
        return LARGER_FIRST((uintptr_t)x->line, (uintptr_t)y->line);
    if (x->what != y->what)
        return LARGER_FIRST((uintptr_t)x->what, (uintptr_t)y->what);
    return x->bytes != y->bytes ? LARGER_FIRST(x->bytes, y->bytes)
                                : SMALLER_FIRST(x->stack, y->stack);
}

static int by_bytes_then_name(const void *a, const void *b)
{
    const struct line_amount *x = a, *y = b;
    return x->bytes != y->bytes ? LARGER_FIRST(x->bytes, y->bytes)
                                : strverscmp(x->line->name, y->line->name);
}

void line_amounts_rank(line_amounts *amounts)
{
    ARRAY_SORT(amounts, by_line_then_bytes);
    size_t kept = 0;
    FOR_EACH (amount, amounts) {
        if (kept && amounts->items[kept - 1].line == amount->line &&
            amounts->items[kept - 1].what == amount->what) {
            amounts->items[kept - 1].bytes += amount->bytes;
            amounts->items[kept - 1].count += amount->count;
        } else {
            amounts->items[kept++] = *amount;
        }
    }
    if (kept) /* shrink to fit: a run may hold a thousand ranks' lists */
        amounts->items = must(reallocarray(amounts->items, kept, sizeof *amounts->items));
    amounts->count = amounts->capacity = kept;
    ARRAY_SORT(amounts, by_bytes_then_name);
}

enum ranking { BY_LINE, BY_PART, BY_LIBRARY_LINE, BY_SCOPE, BY_NODE };

static const struct line *group_of(struct reading *reading, const struct site *site,
                                   enum ranking ranking)
{
    switch (ranking) {
    case BY_PART:
        return split_line_of(reading, site->stack);
    case BY_LIBRARY_LINE:
        return line_in_library(reading, site->stack);
    case BY_SCOPE:
        return line_of_scope(reading, site->scope);
    case BY_NODE:
        return line_of_node(reading, site->stack);
    default:
        return group_of_site(reading, site, LASTING_BLOCKS, line_of);
    }
}

static line_amounts at_peak(struct reading *reading, const struct account *account,
                            enum level level, enum ranking ranking)
{
    const struct ledger *ledger = reading->trace.ledger;
    line_amounts amounts = {0};
    FOR_EACH_SITE_OF (site, ledger, account) {
        if (!site_counts_in(site, account_main_level(account)))
            continue;
        struct amount amount = site_at_peak(ledger, site, level);
        if (amount.bytes == 0)
            continue;
        const struct line *line = group_of(reading, site, ranking);
        if (line)
            *ARRAY_PUSH(&amounts) = (struct line_amount){line, amount.bytes, amount.count,
                                                         site->stack, .owner = site->owner};
    }
    line_amounts_rank(&amounts);
    return amounts;
}

line_amounts lines_at_peak(struct reading *reading, const struct account *account, enum level level)
{
    const struct grouping *grouping = reading->grouping;
    if (grouping && grouping->at_peak && level == account_main_level(account))
        return grouping->at_peak(reading, account);
    return at_peak(reading, account, level, BY_LINE);
}

line_amounts parts_at_peak(struct reading *reading, const struct account *account, enum level level)
{
    return at_peak(reading, account, level, BY_PART);
}

line_amounts library_lines_at_peak(struct reading *reading, const struct account *account,
                                   enum level level)
{
    return at_peak(reading, account, level, BY_LIBRARY_LINE);
}

line_amounts scopes_at_peak(struct reading *reading, const struct account *account,
                            enum level level)
{
    line_amounts scopes = at_peak(reading, account, level, BY_SCOPE);
    if (scopes.count == 1 && scopes.items[0].line == line_of_scope(reading, 0))
        scopes.count = 0;
    return scopes;
}

line_amounts nodes_at_peak(struct reading *reading, const struct account *account, enum level level)
{
    return at_peak(reading, account, level, BY_NODE);
}
