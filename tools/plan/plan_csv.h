/* Reads and writes `mempool plan`'s CSV file, a row for each block. The caller owns the struct. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "pool/planner/plan.h"
#include "tools/alloc.h"

/* All zero when empty. */
struct plan_csv {
    ARRAY_OF(struct plan_block) blocks;
    /* The header and then each row, as CSV up to the offset and ending in NUL. NULL if the blocks
     * come from a trace: they are then numbered from 0. */
    char *rows;
};

/* Reads id,lower,upper,size, and keeps any other columns but `offset`. Prints an error and returns
 * false for a bad file. */
bool plan_csv_read(struct plan_csv *plan, FILE *file, const char *name);

/* For output_write; `plan` is a struct plan_csv. */
bool plan_csv_print(FILE *file, void *plan);

void plan_csv_clear(struct plan_csv *plan);
