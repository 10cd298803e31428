/* Follows memory that builds up and is freed again, to count the teeth that each set a record.
 * Teeth of random height seldom do so many times in a row. The caller owns the state. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. */
struct teeth {
    uint64_t records; /* the latest, in a row; a last tooth that is cut short doesn't end it */

    /* Private. */
    enum { TOOTH_NONE, TOOTH_RISING, TOOTH_RECORD } open;
    uint64_t to_beat; /* the ceiling as the open tooth began */
    bool fell_short;  /* the last whole tooth was no record */
};

/* For each change in the live bytes, with the most that there were before it. `may_have_fallen` is
 * for a change that may hide a deeper fall, as in summaries. */
void teeth_follow(struct teeth *teeth, uint64_t was, uint64_t is, uint64_t ceiling,
                  bool may_have_fallen);
