#include "interpose/frameworks/patch/library.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int describe_if_named(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct loaded_library *library = data;
    if (strncmp(basename(info->dlpi_name), library->name, strlen(library->name)) != 0)
        return 0;
    library->bias = info->dlpi_addr;
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        uintptr_t start = info->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_LOAD && part->p_flags & PF_X)
            library->code = start;
        if (part->p_type == PT_GNU_RELRO)
            library->relro_start = start, library->relro_end = start + part->p_memsz;
        if (part->p_type == PT_DYNAMIC)
            library->dynamic = (const Elf64_Dyn *)start;
    }
    library->path = strdup(info->dlpi_name);
    return 1;
}

struct loaded_library library_find(const char *name)
{
    struct loaded_library library = {.name = name};
    dl_iterate_phdr(describe_if_named, &library);
    return library;
}

/* The loader leaves a last, partial page of PT_GNU_RELRO writable, and so must we. */
__attribute__((no_sanitize("address", "thread"))) static bool
write_slot(const struct loaded_library *library, void **slot, void *hook)
{
    uintptr_t page_bytes = getpagesize(), page = (uintptr_t)slot & -page_bytes;
    if (mprotect((void *)page, page_bytes, PROT_READ | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(slot, hook, __ATOMIC_RELEASE);
    if (page + page_bytes > library->relro_start && page + page_bytes <= library->relro_end)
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
        if (!write_slot(library, slot, hook))
            return false;
        found = true;
    }
    return found;
}

static uint64_t dynamic_value(const struct loaded_library *library, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = library->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* glibc adds the bias to these entries, unless the dynamic section is read-only. */
static const void *dynamic_table(const struct loaded_library *library, Elf64_Sxword tag)
{
    uintptr_t address = dynamic_value(library, tag);
    return (const void *)(address < library->bias ? library->bias + address : address);
}

/* A call goes through the PLT's slot, or with -fno-plt through one of the other relocations. */
bool library_replace_import(const struct loaded_library *library, const char *name, void *hook)
{
    static const Elf64_Sxword tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    const Elf64_Sym *symbols = dynamic_table(library, DT_SYMTAB);
    const char *names = dynamic_table(library, DT_STRTAB);
    bool found = false;
    for (size_t table = 0; table < sizeof tables / sizeof *tables; table++) {
        const Elf64_Rela *relocations = dynamic_table(library, tables[table][0]);
        size_t count = dynamic_value(library, tables[table][1]) / sizeof *relocations;
        for (size_t i = 0; i < count; i++) {
            size_t symbol = ELF64_R_SYM(relocations[i].r_info);
            if (!symbol || strcmp(names + symbols[symbol].st_name, name) != 0)
                continue;
            if (!write_slot(library, (void **)(library->bias + relocations[i].r_offset), hook))
                return false;
            found = true;
        }
    }
    return found;
}
