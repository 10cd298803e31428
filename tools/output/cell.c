#include "tools/output/cell.h"

#include <csv.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tools/alloc.h"

static bool is_formula(const char *text)
{
    char *after_number;
    strtod(text, &after_number);
    return *text && strchr("=+-@\t\r", *text) && *after_number;
}

void cell_write(FILE *file, const char *text)
{
    char *guarded = is_formula(text) ? must_format("'%s", text) : NULL;
    const char *cell = guarded ? guarded : text;
    if (strpbrk(cell, ",;\"\t\r\n "))
        csv_fwrite(file, cell, strlen(cell));
    else
        fputs(cell, file);
    free(guarded);
}
