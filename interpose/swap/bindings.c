#include "interpose/swap/bindings.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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

static uintptr_t page_start(uintptr_t address)
{
    return address & -(uintptr_t)getpagesize();
}

static const Elf64_Phdr *segment_of(const struct dl_phdr_info *file, uint32_t type)
{
    for (size_t i = 0; i < file->dlpi_phnum; i++)
        if (file->dlpi_phdr[i].p_type == type)
            return &file->dlpi_phdr[i];
    return NULL;
}

static uint64_t dynamic_value(const struct dl_phdr_info *file, int64_t tag)
{
    const Elf64_Phdr *segment = segment_of(file, PT_DYNAMIC);
    const Elf64_Dyn *entry = segment ? (const void *)(file->dlpi_addr + segment->p_vaddr) : NULL;
    while (entry && entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry && entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* glibc adds the bias to these entries, unless they are read-only. */
static const void *dynamic_table(const struct dl_phdr_info *file, int64_t tag)
{
    uint64_t address = dynamic_value(file, tag);
    return (const void *)(address < file->dlpi_addr ? address + file->dlpi_addr : address);
}

/* The loader protects only whole pages. */
static bool is_in_relro(const struct dl_phdr_info *file, uintptr_t address)
{
    const Elf64_Phdr *segment = segment_of(file, PT_GNU_RELRO);
    uintptr_t start = segment ? file->dlpi_addr + segment->p_vaddr : 0;
    return segment && address >= page_start(start) &&
           address < page_start(start + segment->p_memsz);
}

static void visit_table(const struct dl_phdr_info *file, int64_t tag, int64_t size_tag,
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
            .path = file->dlpi_name,
            .bias = file->dlpi_addr,
            .slot = (void **)(file->dlpi_addr + relocations[i].r_offset),
            .is_own = symbol->st_shndx != SHN_UNDEF,
            /* An import has a value if a non-PIE program uses its PLT entry as the address. */
            .is_call = ELF64_R_TYPE(relocations[i].r_info) == JUMP_SLOT && !symbol->st_value,
        };
        binding.is_read_only = is_in_relro(file, (uintptr_t)binding.slot);
        search->visit(&binding, search->data);
    }
}

static int visit_file(struct dl_phdr_info *file, size_t size, void *search)
{
    (void)size;
    visit_table(file, DT_RELA, DT_RELASZ, search);
    visit_table(file, DT_JMPREL, DT_PLTRELSZ, search);
    return 0;
}

void bindings_visit(const char *part, void (*visit)(const struct binding *, void *), void *data)
{
    dl_iterate_phdr(visit_file, &(struct search){part, visit, data});
}

static int read_load_count(struct dl_phdr_info *file, size_t size, void *count)
{
    (void)size;
    *(uint64_t *)count = file->dlpi_adds;
    return 1;
}

uint64_t bindings_load_count(void)
{
    uint64_t count = 0;
    dl_iterate_phdr(read_load_count, &count);
    return count;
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
    void *file = dlopen(*binding->path ? binding->path : NULL, RTLD_LAZY | RTLD_NOLOAD);
    const struct link_map *map;
    if (!file || dlinfo(file, RTLD_DI_LINKMAP, &map) != 0 || map->l_addr != binding->bias)
        return NULL;
    void *target = binding_target(binding);
    if (!is_in_file(map, target))
        return target;
    void *global = lookup_next(RTLD_DEFAULT, binding->symbol);
    return global ? global : lookup_unwrapped(file, binding->symbol);
}

bool binding_redirect(const struct binding *binding, void *function)
{
    void *page = (void *)page_start((uintptr_t)binding->slot);
    if (binding->is_read_only && mprotect(page, getpagesize(), PROT_READ | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(binding->slot, function, __ATOMIC_RELEASE);
    if (binding->is_read_only)
        mprotect(page, getpagesize(), PROT_READ);
    return true;
}
