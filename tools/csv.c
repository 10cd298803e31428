/* libcsv splits the fields. It is fed a line at a time, so that errors can name theirs. */
#include "tools/csv.h"

#include <csv.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "tools/alloc.h"
#include "tools/cell_number.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define DELIMITERS ",;\t|"

struct parsed_row {
    ARRAY_OF(char *) fields;
    bool complete;
};

struct csv {
    FILE *file;
    const char *name;
    const char *const *columns;
    ARRAY_OF(size_t) positions; /* of each column in a row */
    struct csv_parser parser;
    struct parsed_row header, row;
    uint64_t line_number;
    bool failed;
    size_t line_bytes;
    char line[CSV_MAX_ROW_BYTES + 1];
};

bool csv_fail(struct csv *csv, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *cause = must_vformat(format, arguments);
    va_end(arguments);
    if (!csv->failed)
        log_error("%s:%" PRIu64 ": %s", csv->name, csv->line_number, cause);
    free(cause);
    csv->failed = true;
    return false;
}

static void add_field(void *text, size_t length, void *user)
{
    struct parsed_row *row = user;
    *ARRAY_PUSH(&row->fields) = must(strndup(text ? text : "", length));
}

static void end_row(int terminator, void *user)
{
    (void)terminator;
    ((struct parsed_row *)user)->complete = true;
}

static void clear_row(struct parsed_row *row)
{
    FOR_EACH (field, &row->fields)
        free(*field);
    row->fields.count = 0;
    row->complete = false;
}

/* Reads a line of at most `room` bytes, and ends it with \n however the file does. */
static bool read_line(struct csv *csv, size_t room)
{
    size_t length = 0;
    int c = getc_unlocked(csv->file);
    csv->line_number += c != EOF;
    for (; c != EOF && c != '\n' && c != '\r'; c = getc_unlocked(csv->file)) {
        if (c == 0)
            return csv_fail(csv, "this is UTF-16 or not text; save it as CSV UTF-8");
        if (length + 1 >= room)
            return csv_fail(csv, "a row is longer than %d bytes; is a quote left open?",
                            CSV_MAX_ROW_BYTES);
        csv->line[length++] = (char)c;
    }
    if (ferror(csv->file))
        return csv_fail(csv, "can't be read: %s", strerror(errno));
    if (c == EOF && length == 0)
        return false;
    if (c == '\r' && (c = getc_unlocked(csv->file)) != '\n')
        ungetc(c, csv->file);
    csv->line[length++] = '\n';
    csv->line_bytes = length;
    return true;
}

static int is_blank(unsigned char c)
{
    return c == ' ';
}

static bool is_named(const char *field, const char *name)
{
    field += strspn(field, " ");
    size_t length = strlen(name);
    return strncasecmp(field, name, length) == 0 && !field[length + strspn(field + length, " ")];
}

static bool find_columns(struct csv *csv)
{
    csv->positions.count = 0;
    for (const char *const *column = csv->columns; *column; column++) {
        size_t found = 0;
        for (size_t i = 0; i < csv->header.fields.count; i++)
            if (is_named(csv->header.fields.items[i], *column) && found++ == 0)
                *ARRAY_PUSH(&csv->positions) = i;
        if (found != 1)
            return found && csv_fail(csv, "two columns are named %s; rename one", *column);
    }
    return true;
}

/* The delimiter is the one that splits this line into the wanted names. */
static bool take_line_as_header(struct csv *csv)
{
    size_t mark = strlen(BYTE_ORDER_MARK);
    size_t skip = csv->line_bytes > mark && !memcmp(csv->line, BYTE_ORDER_MARK, mark) ? mark : 0;
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
        clear_row(&csv->header);
        csv_set_delim(&csv->parser, (unsigned char)*delimiter);
        csv_parse(&csv->parser, csv->line + skip, csv->line_bytes - skip, add_field, NULL,
                  &csv->header);
        csv_fini(&csv->parser, NULL, NULL, NULL);
        if (find_columns(csv))
            return !csv->failed;
    }
    return false;
}

static void report_no_header(const struct csv *csv)
{
    char names[128] = "";
    for (const char *const *column = csv->columns; *column; column++) {
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? "," : "", *column);
    }
    log_error("%s: no header with the columns %s; put one on the first line", csv->name, names);
}

struct csv *csv_open(FILE *file, const char *name, const char *const *columns)
{
    struct csv *csv = must_calloc(1, sizeof *csv);
    csv->file = file;
    csv->name = name;
    csv->columns = columns;
    csv_init(&csv->parser, 0);
    csv_set_space_func(&csv->parser, is_blank);
    while (!csv->failed && csv->line_number <= CSV_MAX_TITLE_LINES &&
           read_line(csv, CSV_MAX_ROW_BYTES))
        if (take_line_as_header(csv))
            return csv;
    if (!csv->failed)
        report_no_header(csv);
    csv_close(csv);
    return NULL;
}

void csv_close(struct csv *csv)
{
    if (!csv)
        return;
    clear_row(&csv->header);
    clear_row(&csv->row);
    free(csv->header.fields.items);
    free(csv->row.fields.items);
    free(csv->positions.items);
    csv_free(&csv->parser);
    free(csv);
}

/* A quoted field may go on over several lines. */
static bool read_row(struct csv *csv)
{
    clear_row(&csv->row);
    for (size_t used = 0; !csv->row.complete; used += csv->line_bytes) {
        if (used >= CSV_MAX_ROW_BYTES || !read_line(csv, CSV_MAX_ROW_BYTES - used))
            return used && csv_fail(csv, "a quote is left open");
        if (used == 0 && strspn(csv->line, " ") + 1 == csv->line_bytes)
            return true;
        size_t length = csv->line_bytes;
        if (csv_parse(&csv->parser, csv->line, length, add_field, end_row, &csv->row) != length)
            return csv_fail(csv, "%s", csv_strerror(csv_error(&csv->parser)));
    }
    return true;
}

static size_t filled_fields(const struct parsed_row *row)
{
    size_t count = row->fields.count;
    while (count > 0 && !*row->fields.items[count - 1])
        count--;
    return count;
}

/* Files that were joined end to end repeat their header. */
static bool repeats_header(const struct csv *csv)
{
    for (size_t i = 0; i < csv->positions.count; i++)
        if (!is_named(csv_text(csv, i), csv->columns[i]))
            return false;
    return true;
}

bool csv_next(struct csv *csv)
{
    while (!csv->failed && read_row(csv)) {
        size_t filled = filled_fields(&csv->row);
        if (filled > csv->header.fields.count)
            return csv_fail(csv, "%zu fields under a header of %zu; quote those that hold a '%c'",
                            filled, csv->header.fields.count, csv_get_delim(&csv->parser));
        if (filled > 0 && !repeats_header(csv))
            return true;
    }
    return false;
}

bool csv_failed(const struct csv *csv)
{
    return csv->failed;
}

const char *csv_text(const struct csv *csv, size_t column)
{
    size_t position = csv->positions.items[column];
    return position < csv->row.fields.count ? csv->row.fields.items[position] : "";
}

bool csv_number(struct csv *csv, size_t column, uint64_t *out)
{
    /* Spreadsheets write semicolons where the comma is the decimal mark. */
    char decimal_mark = csv_get_delim(&csv->parser) == ';' ? ',' : '.';
    const char *text = csv_text(csv, column);
    return parse_cell_number(text, decimal_mark, out) ||
           csv_fail(csv, "%s is \"%.64s\"; use a whole number in plain digits",
                    csv->columns[column], text);
}

struct csv_row csv_header(const struct csv *csv)
{
    return (struct csv_row){(const char **)csv->header.fields.items, csv->header.fields.count};
}

struct csv_row csv_fields(const struct csv *csv)
{
    return (struct csv_row){(const char **)csv->row.fields.items, csv->row.fields.count};
}
