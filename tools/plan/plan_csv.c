#include "tools/plan/plan_csv.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/csv.h"
#include "tools/output/cell.h"
#include "tools/output/text.h"

enum { COLUMN_ID, COLUMN_LOWER, COLUMN_UPPER, COLUMN_SIZE };

static const char *const columns[] = {"id", "lower", "upper", "size", NULL};

static bool is_kept(struct csv_row header, size_t field)
{
    return strcasecmp(header.fields[field], "offset") != 0;
}

static void keep_header(FILE *rows, struct csv_row header)
{
    for (size_t i = 0; i < header.count; i++) {
        if (is_kept(header, i)) {
            cell_write(rows, header.fields[i]);
            putc(',', rows);
        }
    }
    putc('\0', rows);
}

/* Rewrites the numbers as plain digits: the input's locale may make "1.024" mean 1024. */
static void keep_row(FILE *rows, const struct csv *csv, const struct plan_block *block)
{
    struct csv_row header = csv_header(csv), row = csv_fields(csv);
    for (size_t i = 0; i < header.count; i++) {
        const char *field = i < row.count ? row.fields[i] : "";
        if (!is_kept(header, i))
            continue;
        if (field == csv_text(csv, COLUMN_LOWER))
            fprintf(rows, "%" PRIu64, block->lower);
        else if (field == csv_text(csv, COLUMN_UPPER))
            fprintf(rows, "%" PRIu64, block->upper);
        else if (field == csv_text(csv, COLUMN_SIZE))
            fprintf(rows, "%" PRIu64, block->size);
        else
            cell_write(rows, field);
        putc(',', rows);
    }
    putc('\0', rows);
}

static bool read_block(struct csv *csv, struct plan_block *block)
{
    if (!csv_number(csv, COLUMN_LOWER, &block->lower) ||
        !csv_number(csv, COLUMN_UPPER, &block->upper) ||
        !csv_number(csv, COLUMN_SIZE, &block->size))
        return false;
    /* An empty lifetime most often means that the file's `upper` is inclusive, and then every block
     * would be placed as if it ended too soon. */
    if (block->upper <= block->lower)
        return csv_fail(csv,
                        "upper (%" PRIu64 ") is not after lower (%" PRIu64 "); upper is the first "
                        "time at which the block is no longer live",
                        block->upper, block->lower);
    return true;
}

/* A spreadsheet's row of totals would pass for one more block, the largest of all. */
static bool is_total(const struct csv *csv, const struct plan_block *block, uint64_t bytes_above)
{
    const char *id = csv_text(csv, COLUMN_ID);
    return bytes_above > 0 && block->size == bytes_above &&
           (strcasecmp(id, "total") == 0 || strcasecmp(id, "grand total") == 0 ||
            strcasecmp(id, "sum") == 0);
}

bool plan_csv_read(struct plan_csv *plan, FILE *file, const char *name)
{
    struct csv *csv = csv_open(file, name, columns);
    if (!csv)
        return false;
    size_t length;
    FILE *rows = must(open_memstream(&plan->rows, &length));
    keep_header(rows, csv_header(csv));
    uint64_t bytes_above = 0;
    for (struct plan_block block = {0}; csv_next(csv) && read_block(csv, &block);) {
        if (is_total(csv, &block, bytes_above))
            csv_fail(csv, "this looks like a row of totals; remove it, or give it another id");
        bytes_above += block.size;
        if (plan->blocks.count == PLAN_MAX_BLOCKS)
            csv_fail(csv, "a plan takes at most %s blocks", format_count(PLAN_MAX_BLOCKS).text);
        *ARRAY_PUSH(&plan->blocks) = block;
        keep_row(rows, csv, &block);
    }
    bool kept = !ferror(rows);
    must(fclose(rows) == 0 && kept ? plan->rows : NULL);
    bool read = !csv_failed(csv);
    csv_close(csv);
    return read;
}

bool plan_csv_print(FILE *file, void *plan)
{
    const struct plan_csv *planned = plan;
    const char *row = planned->rows;
    fprintf(file, "%soffset\n", row ? row : "id,lower,upper,size,");
    FOR_EACH (block, &planned->blocks) {
        if (row) {
            row += strlen(row) + 1;
            fputs(row, file);
        } else {
            fprintf(file, "%td,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",", block - planned->blocks.items,
                    block->lower, block->upper, block->size);
        }
        fprintf(file, "%" PRIu64 "\n", block->offset);
    }
    return true;
}

void plan_csv_clear(struct plan_csv *plan)
{
    free(plan->blocks.items);
    free(plan->rows);
    *plan = (struct plan_csv){0};
}
