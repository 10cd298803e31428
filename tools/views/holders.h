/* Shows what a search for holders found. One thread at a time. */
#pragma once

#include "tools/output/json.h"
#include "trace/holders.h"

/* The `top` largest groups, and what the search missed. */
void print_holders(const struct holders *holders, uint64_t top);

/* The same under a title that says when it was, for a search in a trace. Nothing for NULL. */
void print_recorded_holders(const struct holders *holders, uint64_t top);

json_t *holders_json(const struct holders *holders, uint64_t top); /* null for NULL */
