#include "tools/analysis/leaks/teeth.h"

enum { END_DIVISOR = 4 }; /* a tooth has ended when no more of the ceiling is left */

void teeth_follow(struct teeth *teeth, uint64_t was, uint64_t is, uint64_t ceiling,
                  bool may_have_fallen)
{
    bool is_well_down = teeth->open == TOOTH_RECORD && is <= ceiling - ceiling / END_DIVISOR;
    bool ends = is > was ? may_have_fallen
                         : is <= ceiling / END_DIVISOR || (may_have_fallen && is_well_down);
    if (teeth->open != TOOTH_NONE && ends) {
        teeth->fell_short = teeth->open == TOOTH_RISING;
        teeth->open = TOOTH_NONE;
    }
    if (is <= was || teeth->open == TOOTH_RECORD)
        return;
    if (teeth->open == TOOTH_NONE)
        teeth->to_beat = ceiling;
    teeth->open = is > teeth->to_beat ? TOOTH_RECORD : TOOTH_RISING;
    teeth->records = (teeth->fell_short ? 0 : teeth->records) + (teeth->open == TOOTH_RECORD);
}
