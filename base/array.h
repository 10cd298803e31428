/* Growing, sorting and searching plain C arrays. The macros may evaluate their arguments twice. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

/* Makes `items[index]` valid: doubles `capacity` if need be, to at least `first_capacity`. New
 * items are uninitialised. False, with nothing changed, if the host is out of memory. */
#define GROW_TO_HOLD(items, capacity, index, first_capacity)               \
    ((index) < (capacity) || ({                                            \
         size_t doubled_ = 2 * (size_t)(index), first_ = (first_capacity); \
         size_t wanted_ = doubled_ > first_ ? doubled_ : first_;           \
         void *grown_ = reallocarray(items, wanted_, sizeof *(items));     \
         if (grown_) {                                                     \
             (items) = grown_;                                             \
             (capacity) = wanted_;                                         \
         }                                                                 \
         grown_ != NULL;                                                   \
     }))

/* For qsort: negative if `a` sorts first. */
#define SMALLER_FIRST(a, b) (((a) > (b)) - ((a) < (b)))
#define LARGER_FIRST(a, b) SMALLER_FIRST(b, a)

/* Binary search, as std::partition_point: the first index `i` below `count` at which the expression
 * `is_before` is false, or else `count`. */
// NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared
#define PARTITION_POINT(i, count, is_before)                                            \
    ({                                                                                  \
        size_t low_ = 0;                                                                \
        for (size_t left_ = (count); left_; left_ /= 2) { /* no branch to mispredict */ \
            size_t i = low_ + left_ / 2;                                                \
            low_ += (is_before) ? left_ - left_ / 2 : 0;                                \
        }                                                                               \
        low_;                                                                           \
    })
// NOLINTEND(bugprone-macro-parentheses)
