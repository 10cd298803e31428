#include "interpose/stacks/image.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/units.h"

static bool is_elf(const Elf64_Ehdr *header)
{
    return header && memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
           header->e_ident[EI_CLASS] == ELFCLASS64;
}

struct program_headers {
    const Elf64_Phdr *first, *end;
};

static const Elf64_Phdr *code_segment_at(struct program_headers segments, uint64_t file_offset)
{
    for (const Elf64_Phdr *segment = segments.first; segment < segments.end; segment++)
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) &&
            file_offset - segment->p_offset < segment->p_filesz)
            return segment;
    return NULL;
}

/* patchelf and the like can leave a PT_NOTE outside every PT_LOAD. */
static bool is_loaded(struct program_headers segments, const Elf64_Phdr *part)
{
    for (const Elf64_Phdr *segment = segments.first; segment < segments.end; segment++)
        if (segment->p_type == PT_LOAD && part->p_vaddr >= segment->p_vaddr &&
            part->p_vaddr + part->p_filesz <= segment->p_vaddr + segment->p_filesz)
            return true;
    return false;
}

static void read_build_id(const Elf64_Phdr *segment, struct image *image)
{
    const uint8_t *notes = (const uint8_t *)(image->bias + segment->p_vaddr);
    uint64_t alignment = segment->p_align == 8 ? 8 : 4;
    for (uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= segment->p_filesz;) {
        const Elf64_Nhdr *note = (const Elf64_Nhdr *)(notes + at);
        uint64_t id_at = round_up(at + sizeof *note + note->n_namesz, alignment);
        at = round_up(id_at + note->n_descsz, alignment);
        if (at > segment->p_filesz || note->n_type != NT_GNU_BUILD_ID ||
            note->n_descsz > BUILD_ID_MAX_BYTES || note->n_namesz != sizeof ELF_NOTE_GNU ||
            memcmp(note + 1, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) != 0)
            continue;
        for (size_t i = 0; i < note->n_descsz; i++)
            snprintf(image->build_id + 2 * i, 3, "%02x", notes[id_at + i]);
        if (note->n_descsz >= FINGERPRINT_BYTES)
            image->fingerprint_at = notes + id_at;
    }
}

static void read_segment(const Elf64_Phdr *segment, struct image *image)
{
    uintptr_t start = image->bias + segment->p_vaddr;
    if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X)) {
        image->start = min_u64(image->start, start);
        image->end = max_u64(image->end, start + segment->p_filesz);
    } else if (segment->p_type == PT_GNU_EH_FRAME && segment->p_filesz >= FINGERPRINT_BYTES) {
        image->eh_frame_header = (const uint8_t *)start;
        if (!image->fingerprint_at)
            image->fingerprint_at = image->eh_frame_header;
    } else if (segment->p_type == PT_NOTE) {
        read_build_id(segment, image);
    }
}

static bool copy_path(const char *path, struct image *image)
{
    static const char deleted[] = " (deleted)";
    size_t length = strlen(path);
    size_t stem = minus_or_zero(length, strlen(deleted));
    image->is_deleted = strcmp(path + stem, deleted) == 0;
    image->path = strndup(path, image->is_deleted ? stem : length);
    return image->path != NULL;
}

bool image_load(const struct maps *maps, uintptr_t pc, struct image *image)
{
    const struct mapping *code = maps_at(maps, pc);
    const Elf64_Ehdr *header = code ? maps_file_bytes(maps, code, 0, sizeof *header) : NULL;
    if (!is_elf(header))
        return false;
    const Elf64_Phdr *first =
        maps_file_bytes(maps, code, header->e_phoff, header->e_phnum * sizeof *first);
    if (!first)
        return false;
    struct program_headers segments = {first, first + header->e_phnum};
    uint64_t file_offset = pc - code->start + code->offset;
    const Elf64_Phdr *text = code_segment_at(segments, file_offset);
    if (!text)
        return false;

    uintptr_t bias = pc - (file_offset - text->p_offset) - text->p_vaddr;
    *image = (struct image){.start = pc, .end = pc, .bias = bias, .inode = code->inode};
    for (const Elf64_Phdr *segment = first; segment < segments.end; segment++)
        if (is_loaded(segments, segment))
            read_segment(segment, image);
    if (image->fingerprint_at)
        memcpy(image->fingerprint, image->fingerprint_at, FINGERPRINT_BYTES);
    return copy_path(code->path, image);
}

/* process_vm_readv returns EFAULT instead of faulting. If a sandbox forbids it, assume no change.
 */
bool image_is_intact(const struct image *image)
{
    uint8_t found[FINGERPRINT_BYTES];
    struct iovec to = {found, sizeof found}, from = {(void *)image->fingerprint_at, sizeof found};
    if (!image->fingerprint_at)
        return true;
    ssize_t count = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
    if (count < 0)
        return errno != EFAULT;
    return count == sizeof found && memcmp(found, image->fingerprint, sizeof found) == 0;
}

struct file {
    const char *bytes;
    uint64_t size;
};

static struct file map_file(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return (struct file){0};
    struct stat status;
    void *bytes = MAP_FAILED;
    if (fstat(descriptor, &status) == 0)
        bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    return bytes == MAP_FAILED ? (struct file){0} : (struct file){bytes, status.st_size};
}

static const void *file_part(struct file file, uint64_t offset, uint64_t size)
{
    return size > 0 && offset <= file.size && size <= file.size - offset ? file.bytes + offset
                                                                         : NULL;
}

struct symbol_table {
    const Elf64_Sym *symbols;
    uint64_t count;
    const char *names;
    uint64_t names_size;
};

/* Empty if the file has no valid table of that type. */
static struct symbol_table find_symbols(struct file file, uint32_t type)
{
    const Elf64_Ehdr *header = file_part(file, 0, sizeof *header);
    const Elf64_Shdr *sections =
        is_elf(header) ? file_part(file, header->e_shoff, header->e_shnum * sizeof *sections)
                       : NULL;
    for (size_t i = 0; sections && i < header->e_shnum; i++) {
        if (sections[i].sh_type != type || sections[i].sh_link >= header->e_shnum)
            continue;
        const Elf64_Shdr *names = &sections[sections[i].sh_link];
        struct symbol_table table = {file_part(file, sections[i].sh_offset, sections[i].sh_size),
                                     sections[i].sh_size / sizeof(Elf64_Sym),
                                     file_part(file, names->sh_offset, names->sh_size),
                                     names->sh_size};
        if (table.symbols && table.names && table.names[table.names_size - 1] == '\0')
            return table;
    }
    return (struct symbol_table){0};
}

void image_visit_functions(const struct image *image, bool private_too,
                           void (*visit)(const struct function_symbol *symbol, void *context),
                           void *context)
{
    struct file file = image->is_deleted ? (struct file){0} : map_file(image->path);
    if (!file.bytes)
        return;
    struct symbol_table table = find_symbols(file, SHT_SYMTAB);
    if (!private_too || table.count == 0)
        table = find_symbols(file, SHT_DYNSYM);
    for (uint64_t i = 0; i < table.count; i++) {
        const Elf64_Sym *symbol = &table.symbols[i];
        bool is_import = symbol->st_shndx == SHN_UNDEF;
        if ((ELF64_ST_TYPE(symbol->st_info) != STT_FUNC && !is_import) ||
            symbol->st_name >= table.names_size)
            continue;
        uintptr_t start = is_import ? 0 : image->bias + symbol->st_value;
        visit(&(struct function_symbol){table.names + symbol->st_name, start,
                                        start + symbol->st_size},
              context);
    }
    munmap((void *)file.bytes, file.size);
}

const void *image_variable(const struct image *image, const char *name)
{
    struct file file = image->is_deleted ? (struct file){0} : map_file(image->path);
    if (!file.bytes)
        return NULL;
    const void *found = NULL;
    struct symbol_table table = find_symbols(file, SHT_DYNSYM);
    for (const Elf64_Sym *symbol = table.symbols; !found && table.count-- > 0; symbol++)
        if (symbol->st_shndx != SHN_UNDEF && symbol->st_name < table.names_size &&
            strcmp(table.names + symbol->st_name, name) == 0)
            found = (const void *)(image->bias + symbol->st_value);
    munmap((void *)file.bytes, file.size);
    return found;
}
