/* Reads a CSV file by the names in its header, as programs and spreadsheets save it: with commas,
 * semicolons, tabs or bars, any line ending, a byte-order mark, a title above the header, empty
 * rows, and columns in any order and case. Each failure prints one line, with the file and line. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { CSV_MAX_ROW_BYTES = 1 << 16, CSV_MAX_TITLE_LINES = 50 };

struct csv_row {
    const char **fields;
    size_t count;
};

struct csv;

/* Reads up to the header that has all of `columns` (NULL-terminated, lower case); NULL if there is
 * none. The caller closes `file`, and keeps it, `name` and `columns` until csv_close. */
struct csv *csv_open(FILE *file, const char *name, const char *const *columns);
void csv_close(struct csv *csv);

/* Moves to the next row. False at the end, or after a failure. */
bool csv_next(struct csv *csv);
bool csv_failed(const struct csv *csv);

/* These take an index into `columns`. Text is good until the next row, and "" if it is missing. */
const char *csv_text(const struct csv *csv, size_t column);
bool csv_number(struct csv *csv, size_t column, uint64_t *out); /* whole, and not negative */

/* Every field, in the file's order. */
struct csv_row csv_header(const struct csv *csv);
struct csv_row csv_fields(const struct csv *csv);

/* Reports an error in the current row, which ends the reading. Returns false. */
__attribute__((format(printf, 2, 3))) bool csv_fail(struct csv *csv, const char *format, ...);
