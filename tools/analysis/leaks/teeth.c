#include "tools/analysis/leaks/teeth.h"

enum { END_DIVISOR = 4 }; /* a tooth has ended when no more of the ceiling is left */

void teeth_follow(struct teeth *teeth, uint64_t was, uint64_t is, uint64_t ceiling,
                  bool may_have_fallen)
{
    if (teeth->open != TOOTH_NONE && (is > was ? may_have_fallen : is <= ceiling / END_DIVISOR)) {
        teeth->fell_short = teeth->open == TOOTH_RISING;
        teeth->open = TOOTH_NONE;
    }
    if (is > was && teeth->open != TOOTH_RECORD) {
        teeth->open = is > ceiling ? TOOTH_RECORD : TOOTH_RISING;
        teeth->records = (teeth->fell_short ? 0 : teeth->records) + (is > ceiling);
    }
}
