/* Copies a catalog's entry into one allocation, with its text or frames behind it. Private to
 * catalog.c. Any thread may call. */
#pragma once

#include "trace/catalog.h"

/* The caller frees it. NULL if the host is out of memory. */
void *catalog_copy_entry(enum catalog_table table, const void *original);
