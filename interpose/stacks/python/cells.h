/* Names the cells of a notebook. IPython compiles each under a made-up file name, which means
 * nothing to the user; the trace has "In [12]" in its place. Any thread may call. */
#pragma once

#include <stdint.h>

#include "trace/catalog.h"

/* A cell that is run again has the same file, and takes the new number. */
void cells_add(const char *file, uint32_t number);

/* Overwrites the file if it is a cell's. */
void cells_rename(char file[CATALOG_MAX_TEXT]);
