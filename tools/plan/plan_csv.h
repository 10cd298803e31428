/* The blocks that `mempool plan` places, as the rows of the CSV file that it writes. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "pool/planner/plan.h"
#include "tools/alloc.h"

/* All zero when empty. */
struct sheet {
    ARRAY_OF(struct plan_block) blocks;
    /* The header and then each row, as CSV up to the offset and ending in NUL. NULL if the blocks
     * come from a trace: they are then numbered from 0. */
    char *rows;
};

/* Reads id,lower,upper,size and keeps any other columns but `offset`. False after one line on
 * stderr. */
bool sheet_read(struct sheet *sheet, FILE *file, const char *name);

/* For output_write; `sheet` is a struct sheet. */
bool sheet_print(FILE *file, void *sheet);

void sheet_clear(struct sheet *sheet);
