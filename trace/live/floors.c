#include "trace/live/floors.h"

#include <string.h>

#include "base/array.h"

#define FIRST_INTERVAL_NS (250 * NS_PER_MS)

enum {
    MAX_DOUBLINGS = 6,                      /* to 16 s */
    FEWEST_INTERVALS = FLOOR_INTERVALS / 2, /* what a doubling leaves */
    FIRST_CAPACITY = 8,
};

static void lower(struct floor_series *series, uint64_t bytes)
{
    series->low_bytes = min_u64(series->low_bytes, bytes);
}

void floors_observe_free(struct floors *floors, const struct ledger *ledger,
                         const struct change *change)
{
    const struct account *account = change->account;
    if (change->block.site < floors->site_count)
        lower(&floors->sites[change->block.site], ledger->sites[change->block.site].live.bytes);
    if (account->index < floors->account_count) {
        struct account_floors *of = &floors->accounts[account->index];
        lower(&of->in_use, account->bytes[account_main_level(account)]);
        lower(&of->total, account->bytes[LEVEL_PROCESS]);
    }
}

static bool follow_ledger(struct floors *floors, const struct ledger *ledger)
{
    if (!GROW_TO_HOLD(floors->sites, floors->site_capacity, ledger->site_count, FIRST_CAPACITY) ||
        !GROW_TO_HOLD(floors->accounts, floors->account_capacity, ledger->account_count,
                      FIRST_CAPACITY))
        return false;
    while (floors->site_count < ledger->site_count)
        floors->sites[floors->site_count++] = (struct floor_series){0};
    while (floors->account_count < ledger->account_count)
        floors->accounts[floors->account_count++] = (struct account_floors){0};
    return true;
}

static bool doubles_next(const struct floors *floors)
{
    return floors->count == FLOOR_INTERVALS - 1 && floors->doublings < MAX_DOUBLINGS;
}

static void end_series(const struct floors *floors, struct floor_series *series, uint64_t now_bytes)
{
    uint64_t *past = series->past_bytes;
    if (floors->count == FLOOR_INTERVALS)
        memmove(past, past + 1, (FLOOR_INTERVALS - 1) * sizeof *past);
    past[min_u64(floors->count, FLOOR_INTERVALS - 1)] = min_u64(series->low_bytes, now_bytes);
    series->low_bytes = now_bytes;
    for (size_t i = 0; doubles_next(floors) && i < FEWEST_INTERVALS; i++)
        past[i] = min_u64(past[2 * i], past[2 * i + 1]);
}

static void end_interval(struct floors *floors, const struct ledger *ledger)
{
    for (uint32_t i = 0; i < floors->site_count; i++)
        end_series(floors, &floors->sites[i], ledger->sites[i].live.bytes);
    for (uint32_t i = 0; i < floors->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        end_series(floors, &floors->accounts[i].in_use,
                   account->bytes[account_main_level(account)]);
        end_series(floors, &floors->accounts[i].total, account->bytes[LEVEL_PROCESS]);
    }
    floors->began_ns += floors_interval_ns(floors);
    if (doubles_next(floors)) {
        floors->count = FEWEST_INTERVALS;
        floors->doublings++;
    } else if (floors->count < FLOOR_INTERVALS) {
        floors->count++;
    }
}

/* Time in which the process was stopped is left out, since nothing could grow in it. */
void floors_tick(struct floors *floors, const struct ledger *ledger, uint64_t t_ns)
{
    if (minus_or_zero(t_ns, floors->began_ns) < floors_interval_ns(floors))
        return;
    floors->failed |= !follow_ledger(floors, ledger);
    end_interval(floors, ledger);
    if (t_ns - floors->began_ns >= floors_interval_ns(floors))
        floors->began_ns = t_ns;
}

void floors_clear(struct floors *floors)
{
    free(floors->sites);
    free(floors->accounts);
    *floors = (struct floors){0};
}

static const struct account_floors none;

const struct floor_series *floors_of_site(const struct floors *floors, uint32_t site)
{
    return site < floors->site_count ? &floors->sites[site] : &none.in_use;
}

const struct account_floors *floors_of_account(const struct floors *floors, uint32_t account)
{
    return account < floors->account_count ? &floors->accounts[account] : &none;
}

uint64_t floors_interval_ns(const struct floors *floors)
{
    return FIRST_INTERVAL_NS << floors->doublings;
}

static uint32_t intervals_per_part(const struct floors *floors)
{
    return floors->count < FEWEST_INTERVALS || floors->failed ? 0 : floors->count / FLOOR_PARTS;
}

uint64_t floors_compared_ns(const struct floors *floors)
{
    return (FLOOR_PARTS - 1 - FLOOR_COMPARED_PART) * floors_interval_ns(floors) *
           intervals_per_part(floors);
}

struct floor_parts floors_in_parts(const struct floors *floors, const struct floor_series *series)
{
    struct floor_parts parts = {{0}};
    size_t length = intervals_per_part(floors);
    const uint64_t *past = series->past_bytes + floors->count - FLOOR_PARTS * length;
    for (int part = 0; length && part < FLOOR_PARTS; part++) {
        uint64_t low_bytes = part == FLOOR_PARTS - 1 ? series->low_bytes : UINT64_MAX;
        for (size_t i = 0; i < length; i++)
            low_bytes = min_u64(low_bytes, *past++);
        parts.bytes[part] = low_bytes;
    }
    return parts;
}

bool floor_rises_steadily(const struct floor_parts *parts)
{
    int pauses = 0;
    for (int part = 1; part < FLOOR_PARTS; part++) {
        if (parts->bytes[part] < parts->bytes[part - 1])
            return false;
        pauses += part > 1 && parts->bytes[part] == parts->bytes[part - 1];
    }
    return pauses <= 1;
}
