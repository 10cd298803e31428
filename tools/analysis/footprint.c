#include "tools/analysis/footprint.h"

#include <string.h>

#include "base/units.h"

enum { HALF = FOOTPRINT_STRETCHES / 2 };

static void double_stretches(struct footprint *footprint)
{
    uint64_t *most = footprint->most_bytes;
    for (size_t i = 0; i < HALF; i++)
        most[i] = max_u64(most[2 * i], most[2 * i + 1]);
    memset(most + HALF, 0, HALF * sizeof *most);
    footprint->shift++;
    footprint->last /= 2;
}

void footprint_raise(struct footprint *footprint, uint64_t t_ns, uint64_t bytes)
{
    while (t_ns >> footprint->shift >= FOOTPRINT_STRETCHES)
        double_stretches(footprint);
    uint64_t *most = &footprint->most_bytes[t_ns >> footprint->shift];
    *most = max_u64(*most, bytes);
}

void footprint_note(struct footprint *footprint, uint64_t t_ns, uint64_t bytes)
{
    footprint_raise(footprint, t_ns, bytes);
    while (footprint->last < t_ns >> footprint->shift) {
        uint64_t *most = &footprint->most_bytes[++footprint->last];
        *most = max_u64(*most, footprint->bytes);
    }
    footprint->bytes = bytes;
}

void footprint_add(struct footprint *sum, const struct footprint *other)
{
    struct footprint addend = *other;
    while (sum->shift != addend.shift)
        double_stretches(sum->shift < addend.shift ? sum : &addend);
    for (size_t i = 0; i < FOOTPRINT_STRETCHES; i++)
        sum->most_bytes[i] += addend.most_bytes[i];
}

uint64_t footprint_peak(const struct footprint *footprint)
{
    uint64_t peak = 0;
    for (size_t i = 0; i < FOOTPRINT_STRETCHES; i++)
        peak = max_u64(peak, footprint->most_bytes[i]);
    return peak;
}
