/* Parses and formats sizes and durations, whatever the locale. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

/* "8G", "8GiB", "8 gb", "1.5G" (all binary), or bytes. */
bool parse_size(const char *text, uint64_t *bytes);
/* "250ms", "5s", "2 min", "1h", or seconds. */
bool parse_duration(const char *text, uint64_t *ns);
/* A whole number, which may end in "%". */
bool parse_count(const char *text, uint64_t *count);

/* Returned by value, so that `printf("%s", format_size(n).text)` needs no buffer. */
struct short_text {
    char text[24];
};

struct short_text format_size(uint64_t bytes);  /* "512 B", "1.50 GiB" */
struct short_text format_duration(uint64_t ns); /* "840 ns", "2.31 ms", "3.50 h" */

/* Whether the first word is a unit that those two write. */
bool starts_with_unit(const char *text);

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t distance(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

/* a - b, or 0 where that would be negative. */
static inline uint64_t minus_or_zero(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* `unit` is a power of two. Wraps to 0 within one unit of UINT64_MAX. */
static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}
