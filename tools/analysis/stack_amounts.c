#include "tools/analysis/stack_amounts.h"

static int by_bytes_then_stack(const void *a, const void *b)
{
    const struct stack_amount *x = a, *y = b;
    return x->amount.bytes != y->amount.bytes ? LARGER_FIRST(x->amount.bytes, y->amount.bytes)
                                              : SMALLER_FIRST(x->stack, y->stack);
}

void stack_amounts_rank(stack_amounts *amounts)
{
    struct addr_map sums = ADDR_MAP_OF(struct amount);
    FOR_EACH (entry, amounts) {
        struct amount *sum = must(addr_map_put(&sums, entry->stack));
        sum->bytes += entry->amount.bytes;
        sum->count += entry->amount.count;
    }
    amounts->count = 0;
    size_t cursor = 0;
    for (const struct amount *sum; (sum = addr_map_next(&sums, &cursor));)
        if (sum->bytes)
            *ARRAY_PUSH(amounts) = (struct stack_amount){(uint32_t)addr_map_key(sum), *sum};
    addr_map_clear(&sums);
    ARRAY_SORT(amounts, by_bytes_then_stack);
}

stack_amounts stack_amounts_of(const struct ledger *ledger, const struct account *account,
                               enum stack_measure measure)
{
    enum level level = account_main_level(account);
    stack_amounts amounts = {0};
    FOR_EACH_SITE_OF (site, ledger, account) {
        if (!site_counts_in(site, level))
            continue;
        struct amount choices[] = {
            [STACKS_AT_PEAK] = site_at_peak(ledger, site, level),
            [STACKS_NOW] = site->live,
            [STACKS_ALLOCATED] = {site->tally.sum_bytes, site->tally.allocs},
        };
        *ARRAY_PUSH(&amounts) = (struct stack_amount){site->stack, choices[measure]};
    }
    stack_amounts_rank(&amounts);
    return amounts;
}

line_list frames_to_show(struct reading *reading, uint32_t stack, bool native)
{
    line_list frames = frames_of(reading, stack, native);
    if (frames.count == 0)
        *ARRAY_PUSH(&frames) = line_of(reading, stack);
    return frames;
}
