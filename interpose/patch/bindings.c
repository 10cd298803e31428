#include "interpose/patch/bindings.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "interpose/cuda/driver/next.h"

#if defined(__x86_64__)
enum { JUMP_SLOT = R_X86_64_JUMP_SLOT };
#else
enum { JUMP_SLOT = R_AARCH64_JUMP_SLOT };
#endif

struct search {
    const char *part;
    void (*visit)(const struct binding *, void *);
    void *data;
};

static uint64_t dynamic_value(const struct loaded_library *file, int64_t tag)
{
    for (const Elf64_Dyn *entry = file->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* glibc adds the bias to these entries, unless they are read-only. */
static const void *dynamic_table(const struct loaded_library *file, int64_t tag)
{
    uint64_t address = dynamic_value(file, tag);
    return (const void *)(address < file->bias ? address + file->bias : address);
}

static void visit_table(const struct loaded_library *file, int64_t tag, int64_t size_tag,
                        const struct search *search)
{
    const Elf64_Rela *relocations = dynamic_table(file, tag);
    const Elf64_Sym *symbols = dynamic_table(file, DT_SYMTAB);
    const char *names = dynamic_table(file, DT_STRTAB);
    for (size_t i = 0, count = dynamic_value(file, size_tag) / sizeof *relocations; i < count;
         i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        if (symbol == symbols || !strstr(names + symbol->st_name, search->part))
            continue;
        struct binding binding = {
            .symbol = names + symbol->st_name,
            .file = *file,
            .slot = (void **)(file->bias + relocations[i].r_offset),
            .is_own = symbol->st_shndx != SHN_UNDEF,
            /* An import has a value if a non-PIE program uses its PLT entry as the address. */
            .is_call = ELF64_R_TYPE(relocations[i].r_info) == JUMP_SLOT && !symbol->st_value,
        };
        search->visit(&binding, search->data);
    }
}

/* A call goes through the PLT's slot, or with -fno-plt through one of the other relocations. */
static bool visit_file(const struct loaded_library *file, void *search)
{
    visit_table(file, DT_RELA, DT_RELASZ, search);
    visit_table(file, DT_JMPREL, DT_PLTRELSZ, search);
    return false;
}

void bindings_visit(const char *part, void (*visit)(const struct binding *, void *), void *data)
{
    libraries_visit(visit_file, &(struct search){part, visit, data});
}

static bool is_in_file(const struct link_map *file, const void *address)
{
    Dl_info symbol;
    void *holder;
    return dladdr1(address, &symbol, &holder, RTLD_DL_LINKMAP) && holder == file;
}

/* The slot is read only after dlopen: during the visit, the file may not have been relocated. A
 * lazy call's slot points into the file's own PLT. */
void *binding_resolve(const struct binding *binding)
{
    const char *path = binding->file.path;
    void *file = dlopen(*path ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
    const struct link_map *map;
    if (!file || dlinfo(file, RTLD_DI_LINKMAP, &map) != 0 || map->l_addr != binding->file.bias)
        return NULL;
    void *target = binding_target(binding);
    if (!is_in_file(map, target))
        return target;
    void *global = lookup_next(RTLD_DEFAULT, binding->symbol);
    return global ? global : lookup_unwrapped(file, binding->symbol);
}

struct import {
    const char *name;
    void *hook;
    bool is_found, has_failed;
};

static void redirect_if_named(const struct binding *binding, void *data)
{
    struct import *import = data;
    if (strcmp(binding->symbol, import->name) == 0) {
        import->is_found = true;
        import->has_failed |= !binding_redirect(binding, import->hook);
    }
}

bool bindings_replace_import(const struct loaded_library *library, const char *name, void *hook)
{
    struct import import = {.name = name, .hook = hook};
    visit_file(library, &(struct search){name, redirect_if_named, &import});
    return import.is_found && !import.has_failed;
}
