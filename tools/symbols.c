/* libdw's look-ups by address are linear, or need .debug_aranges, which clang omits; and PyTorch
 * has half a million symbols. So symbols, compilation units and their functions get sorted
 * indexes. */
#include "tools/symbols.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/addr_map.h"
#include "base/hash.h"
#include "base/units.h"
#include "trace/text.h"

char *__cxa_demangle(const char *name, char *buffer, size_t *length, int *status);

struct code_range {
    uint64_t start, end;
    union {
        const char *name;
        Dwarf_Die entry;
    };
};

typedef ARRAY_OF(struct code_range) spans;

struct library {
    char *path, *build_id;
    bool is_found; /* the file is here, and is that build */
    Dwarf_Addr dwarf_bias;
    spans functions;                /* from the symbol table */
    spans units;                    /* from the debug information, if there is any */
    struct addr_map unit_functions; /* of spans, by the unit's offset */
    struct addr_map cache;          /* of symbols, by return address */
    Dwfl *session;                  /* owns the names and entries */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct addr_map libraries; /* of struct library, by a hash of its path and build id */

static int by_start(const void *left, const void *right)
{
    const struct code_range *a = left, *b = right;
    return SMALLER_FIRST(a->start, b->start);
}

static int by_address(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct code_range *span = element;
    return (address >= span->end) - (address < span->start);
}

static struct code_range *span_at(const spans *index, uint64_t address)
{
    if (index->count == 0)
        return NULL;
    return bsearch(&address, index->items, index->count, sizeof(struct code_range), by_address);
}

/* Code that the linker dropped is left at address 0. */
static int add_spans_of(Dwarf_Die *entry, void *index)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0;)
        if (start != 0 && start < end)
            *ARRAY_PUSH((spans *)index) = (struct code_range){start, end, .entry = *entry};
    return DWARF_CB_OK;
}

static void index_library(struct library *library, Dwfl_Module *module)
{
    for (int i = 0, count = dwfl_module_getsymtab(module); i < count; i++) {
        GElf_Sym symbol;
        GElf_Addr start;
        const char *name = dwfl_module_getsym_info(module, i, &symbol, &start, NULL, NULL, NULL);
        if (name && GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size > 0)
            *ARRAY_PUSH(&library->functions) =
                (struct code_range){start, start + symbol.st_size, .name = name};
    }
    for (Dwarf_Die *unit = NULL; (unit = dwfl_module_nextcu(module, unit, &library->dwarf_bias));)
        add_spans_of(unit, &library->units);
    ARRAY_SORT(&library->functions, by_start);
    ARRAY_SORT(&library->units, by_start);
}

static bool has_build_id(Dwfl_Module *module, const char *wanted)
{
    const unsigned char *bytes;
    GElf_Addr address;
    int size = dwfl_module_build_id(module, &bytes, &address);
    for (int i = 0; i < size; i++, wanted += 2) {
        char digits[3];
        snprintf(digits, sizeof digits, "%02x", bytes[i]);
        if (strncmp(wanted, digits, 2) != 0)
            return false;
    }
    return *wanted == '\0';
}

/* The path comes from a trace and may be anything, a pipe too. */
static int open_file(const char *path)
{
    char *bytes = must(text_to_bytes(path));
    struct stat status;
    int descriptor = -1;
    if (stat(bytes, &status) == 0 && S_ISREG(status.st_mode))
        descriptor = open(bytes, O_RDONLY | O_CLOEXEC);
    free(bytes);
    return descriptor;
}

static void load_library(struct library *library)
{
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = dwfl_standard_find_debuginfo};
    unsetenv("DEBUGINFOD_URLS"); /* Ubuntu sets it for everyone, and libdw would ask there */
    int descriptor = open_file(library->path);
    if (descriptor < 0)
        return;
    library->session = must(dwfl_begin(&callbacks));
    Dwfl_Module *module =
        dwfl_report_elf(library->session, library->path, library->path, descriptor, 0, true);
    dwfl_report_end(library->session, NULL, NULL);
    library->is_found = module && has_build_id(module, library->build_id);
    if (!module)
        close(descriptor);
    else if (library->is_found)
        index_library(library, module);
}

static struct library *library_of(const struct module_info *module)
{
    if (!libraries.slot_words)
        libraries = ADDR_MAP_OF(struct library);
    uint64_t hash = hash_bytes(HASH_SEED, module->path, strlen(module->path) + 1);
    hash = hash_bytes(hash, module->build_id, strlen(module->build_id));
    struct library *library = must(addr_map_put(&libraries, hash >> 1)); /* never NO_KEY */
    if (library->path)
        return library;
    *library = (struct library){.path = must_strdup(module->path),
                                .build_id = must_strdup(module->build_id),
                                .unit_functions = ADDR_MAP_OF(spans),
                                .cache = ADDR_MAP_OF(symbols)};
    load_library(library);
    return library;
}

/* Only names that start with _Z: "f" alone would come back as "float". */
static const char *function_text(const char *name)
{
    int status;
    char *plain =
        name && strncmp(name, "_Z", 2) == 0 ? __cxa_demangle(name, NULL, NULL, &status) : NULL;
    char *text = must(text_from_bytes(plain ? plain : name ? name : ""));
    free(plain);
    return text;
}

static const char *text_of(Dwarf_Die *entry, unsigned attribute_name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(entry, attribute_name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *entry, unsigned attribute_name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    dwarf_formudata(dwarf_attr(entry, attribute_name, &attribute), &number);
    return number;
}

static const char *file_text(Dwarf_Die *unit, const char *file)
{
    if (!file)
        return "";
    const char *folder = file[0] == '/' ? NULL : text_of(unit, DW_AT_comp_dir);
    char *path =
        folder && folder[0] == '/' ? must_format("%s/%s", folder, file) : must_strdup(file);
    char *text = must(text_from_bytes(path));
    free(path);
    return text;
}

static void set_call_site(struct symbol *symbol, Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Files *files = NULL;
    dwarf_getsrcfiles(unit, &files, NULL);
    symbol->file =
        file_text(unit, dwarf_filesrc(files, number_of(inlined, DW_AT_call_file), NULL, NULL));
    symbol->line = number_of(inlined, DW_AT_call_line);
}

static void set_source_line(struct symbol *symbol, Dwarf_Die *unit, Dwarf_Addr address)
{
    Dwarf_Line *row = dwarf_getsrc_die(unit, address);
    int line = 0;
    dwarf_lineno(row, &line);
    symbol->file = file_text(unit, dwarf_linesrc(row, NULL, NULL));
    symbol->line = line;
}

static struct code_range *function_at(struct library *library, Dwarf_Die *unit, Dwarf_Addr address)
{
    spans *index = must(addr_map_put(&library->unit_functions, dwarf_dieoffset(unit)));
    if (index->count == 0) {
        dwarf_getfuncs(unit, add_spans_of, index, 0);
        ARRAY_SORT(index, by_start);
    }
    return span_at(index, address);
}

/* Moves `scope` to its child that has the address. */
static bool descend(Dwarf_Die *scope, Dwarf_Addr address)
{
    for (int end = dwarf_child(scope, scope); !end; end = dwarf_siblingof(scope, scope))
        if (dwarf_haspc(scope, address) > 0)
            return true;
    return false;
}

/* `found` starts with the function that contains the address; inlined ones are put before it. */
static void add_debug_information(symbols *found, struct library *library, Dwarf_Die *unit,
                                  Dwarf_Addr address)
{
    const struct code_range *function = function_at(library, unit, address);
    Dwarf_Die scope = function ? function->entry : *unit;
    while (function && descend(&scope, address)) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
            continue;
        set_call_site(found->items, unit, &scope);
        ARRAY_PUSH(found);
        memmove(found->items + 1, found->items, (found->count - 1) * sizeof *found->items);
        const char *name = text_of(&scope, DW_AT_linkage_name);
        found->items->function = function_text(name ? name : text_of(&scope, DW_AT_name));
    }
    set_source_line(found->items, unit, address);
}

static symbols resolve(struct library *library, uint64_t address)
{
    symbols found = {0};
    const struct code_range *function = span_at(&library->functions, address);
    *ARRAY_PUSH(&found) =
        (struct symbol){function_text(function ? function->name : NULL), "", 0, !library->is_found};
    struct code_range *unit = span_at(&library->units, address - library->dwarf_bias);
    if (unit)
        add_debug_information(&found, library, &unit->entry, address - library->dwarf_bias);
    return found;
}

symbols symbols_of_call(const struct module_info *module, uint64_t offset)
{
    uint64_t call = minus_or_zero(offset, 1);
    pthread_mutex_lock(&lock);
    struct library *library = library_of(module);
    symbols *cached = must(addr_map_put(&library->cache, call));
    if (cached->count == 0)
        *cached = resolve(library, call);
    symbols found = *cached;
    pthread_mutex_unlock(&lock);
    return found;
}
