/* What a process takes from a device over time, in a fixed amount of memory: the maximum in each of
 * a fixed number of equal time buckets. Footprints can be added up, since buckets double in length
 * and all start at 0. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { FOOTPRINT_STRETCHES = 512 };

/* Starts zeroed. */
struct footprint {
    uint64_t most_bytes[FOOTPRINT_STRETCHES];
    unsigned shift; /* a stretch is 2^this nanoseconds */
    size_t last;    /* the latest stretch noted */
    uint64_t bytes; /* since the latest note */
};

/* From `t_ns` on, the process has `bytes`. Times must not go back. */
void footprint_note(struct footprint *footprint, uint64_t t_ns, uint64_t bytes);

/* At some earlier `t_ns` it had `bytes` for a moment. */
void footprint_raise(struct footprint *footprint, uint64_t t_ns, uint64_t bytes);

/* `sum` can then only be added to, or passed to footprint_peak. */
void footprint_add(struct footprint *sum, const struct footprint *other);

/* For a sum, highs that fall in the same bucket count as if they were at the same time. */
uint64_t footprint_peak(const struct footprint *footprint);
