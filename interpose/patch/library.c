#include "interpose/patch/library.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct visit {
    library_visitor *visitor;
    void *data;
};

static int describe_and_visit(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    const struct visit *visit = data;
    struct loaded_library library = {.path = (char *)info->dlpi_name, .bias = info->dlpi_addr};
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        uintptr_t start = info->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_LOAD && part->p_flags & PF_X)
            library.code = start;
        if (part->p_type == PT_GNU_RELRO)
            library.relro_start = start, library.relro_end = start + part->p_memsz;
        if (part->p_type == PT_DYNAMIC)
            library.dynamic = (const Elf64_Dyn *)start;
    }
    return visit->visitor(&library, visit->data);
}

void libraries_visit(library_visitor *visit, void *data)
{
    dl_iterate_phdr(describe_and_visit, &(struct visit){visit, data});
}

struct search {
    const char *name;
    struct loaded_library found;
};

static bool keep_if_named(const struct loaded_library *library, void *data)
{
    struct search *search = data;
    if (strncmp(basename(library->path), search->name, strlen(search->name)) != 0)
        return false;
    search->found = *library;
    search->found.path = strdup(library->path);
    return true;
}

struct loaded_library library_find(const char *name)
{
    struct search search = {.name = name};
    libraries_visit(keep_if_named, &search);
    return search.found;
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(uint64_t *)count = info->dlpi_adds;
    return 1;
}

uint64_t libraries_load_count(void)
{
    uint64_t count = 0;
    dl_iterate_phdr(read_load_count, &count);
    return count;
}

/* The loader leaves a last, partial page of PT_GNU_RELRO writable, and so must we. */
__attribute__((no_sanitize("address", "thread"))) bool
library_write_slot(const struct loaded_library *library, void **slot, void *function)
{
    uintptr_t page_bytes = getpagesize(), page = (uintptr_t)slot & -page_bytes;
    bool is_read_only =
        page + page_bytes > library->relro_start && page + page_bytes <= library->relro_end;
    if (is_read_only && mprotect((void *)page, page_bytes, PROT_READ | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(slot, function, __ATOMIC_RELEASE);
    if (is_read_only)
        mprotect((void *)page, page_bytes, PROT_READ);
    return true;
}

__attribute__((no_sanitize("address", "thread"))) bool
library_replace_pointers(const struct loaded_library *library, void *old, void *hook)
{
    bool found = false;
    for (void **slot = (void **)(library->relro_start & -sizeof *slot);
         (uintptr_t)(slot + 1) <= library->relro_end; slot++) {
        if (*slot != old)
            continue;
        if (!library_write_slot(library, slot, hook))
            return false;
        found = true;
    }
    return found;
}
