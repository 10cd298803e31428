#include "tools/output/cell.h"

#include <csv.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/control_characters.h"
#include "tools/alloc.h"

static bool is_formula(const char *text)
{
    char *after_number;
    strtod(text, &after_number);
    return *text && strchr("=+-@\t\r", *text) && *after_number;
}

void cell_write(FILE *file, const char *text)
{
    char *cell = is_formula(text) ? must_format("'%s", text) : must_strdup(text);
    control_characters_replace(cell, "\t\r\n");
    if (strpbrk(cell, ",;\"\t\r\n "))
        csv_fwrite(file, cell, strlen(cell));
    else
        fputs(cell, file);
    free(cell);
}
