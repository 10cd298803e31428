#include "tools/runs/files.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "tools/import/formats.h"
#include "tools/import/import.h"
#include "tools/runs/parallel.h"
#include "trace/read/reader.h"

enum { COPY_BYTES = 64 * KIB };

void process_clear(struct process *process)
{
    if (process->start)
        catalog_clear(process->start);
    free(process->start);
    free(process->path);
    free(process->name);
    free(process->label);
}

void log_read_error(const struct process *process, const struct read_error *error)
{
    size_t length = strlen(process->path);
    if (strncmp(error->text, process->path, length) == 0)
        log_error("%s%s", process->name, error->text + length);
    else
        log_error("%s", error->text);
}

static bool read_start(struct process *process, struct read_error *error)
{
    process->start = must_calloc(1, sizeof *process->start);
    if (read_start_line(process->path, process->start, error))
        process->info = process->start->process;
    return process->info;
}

char *temporary_pattern(void)
{
    const char *folder = getenv("TMPDIR");
    return must_format("%s/mempool-XXXXXX", folder && *folder ? folder : P_tmpdir);
}

FILE *temporary_file(void)
{
    char *pattern = temporary_pattern();
    int fd = mkostemp(pattern, O_CLOEXEC);
    FILE *file = fd >= 0 && unlink(pattern) == 0 ? fdopen(fd, "w+") : NULL;
    free(pattern);
    return file;
}

/* A pipe can be read only once, so it is copied to an unlinked file that stays open until exit. */
static char *spool(FILE *stream, const char *name)
{
    FILE *copy = temporary_file();
    char bytes[COPY_BYTES];
    while (copy && !feof(stream) && !ferror(stream) && !ferror(copy))
        fwrite(bytes, 1, fread(bytes, 1, sizeof bytes, stream), copy);
    if (copy && !ferror(stream) && !ferror(copy) && fflush(copy) == 0)
        return must_format("/proc/self/fd/%d", fileno(copy));
    log_error("can't copy %s to a temporary file: %s; name a file, or set TMPDIR", name,
              strerror(errno));
    if (copy)
        fclose(copy);
    return NULL;
}

char *files_rereadable_path(const char *operand, const char *name)
{
    FILE *stream = strcmp(operand, "-") == 0 ? stdin : fopen(operand, "re");
    struct stat status;
    if (!stream || fstat(fileno(stream), &status) != 0) {
        log_error("%s: %s", name, strerror(errno));
        return NULL;
    }
    if (stream == stdin)
        return spool(stream, name);
    char *path = S_ISREG(status.st_mode) ? must_strdup(operand) : spool(stream, name);
    fclose(stream);
    return path;
}

bool is_folder(const char *operand)
{
    struct stat status;
    return stat(operand, &status) == 0 && S_ISDIR(status.st_mode);
}

/* The translation is an unlinked file that stays open until exit. */
static bool translate_snapshot(struct process *process)
{
    struct read_error error;
    FILE *trace = temporary_file();
    if (!trace)
        read_failed(&error, process->path, 0, IMPORT_STORAGE_ERROR, strerror(errno));
    if (!trace || !import_snapshot(process->path, process->name, trace, &error)) {
        log_read_error(process, &error);
        if (trace)
            fclose(trace);
        return false;
    }
    free(process->path);
    process->path = must_format("/proc/self/fd/%d", fileno(trace));
    process->is_snapshot = true;
    return true;
}

bool files_add_file(process_list *processes, const char *operand)
{
    struct process *process = ARRAY_PUSH(processes);
    process->name = must_strdup(strcmp(operand, "-") == 0 ? "standard input" : operand);
    process->was_named = true;
    process->path = files_rereadable_path(operand, process->name);
    if (!process->path || (is_pickle(process->path) && !translate_snapshot(process)))
        return false;
    struct stat status;
    if (stat(process->path, &status) == 0)
        process->file_bytes = (uint64_t)status.st_size;

    struct read_error error;
    if (read_start(process, &error))
        return true;
    const char *format = other_format_of(process->path);
    if (format)
        log_error("%s is %s", process->name, format);
    else
        log_read_error(process, &error);
    return false;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

bool is_named_like_a_trace(const char *path)
{
    return strstr(basename(path), ".jsonl");
}

/* Lists the files that are neither hidden nor empty. */
static bool list_files(process_list *files, const char *folder, struct untraced *untraced)
{
    FTS *walk = must(fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL, by_name));
    bool readable = true;
    for (FTSENT *entry; readable && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_F)
            untraced_note_file(untraced, entry->fts_path, entry->fts_statp);
        if (entry->fts_level > FTS_ROOTLEVEL && entry->fts_name[0] == '.') {
            fts_set(walk, entry, FTS_SKIP);
        } else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR) {
            log_error("%s: %s", entry->fts_path, strerror(entry->fts_errno));
            readable = false;
        } else if (entry->fts_info == FTS_F && entry->fts_statp->st_size > 0) {
            *ARRAY_PUSH(files) = (struct process){.path = must_strdup(entry->fts_path),
                                                  .name = must_strdup(entry->fts_path),
                                                  .file_bytes = entry->fts_statp->st_size};
        }
    }
    fts_close(walk);
    return readable;
}

static void try_start(size_t index, void *files)
{
    struct read_error ignored;
    read_start((struct process *)files + index, &ignored);
}

/* A folder may hold other files, which are skipped. But an unreadable one that is named like a
 * trace may be a rank of the run, so that is an error. */
static bool may_skip(const struct process *file)
{
    struct read_error error;
    if (!is_named_like_a_trace(file->path))
        return true;
    if (!read_start_line(file->path, file->start, &error))
        log_read_error(file, &error);
    else
        log_error("%s changed while it was being read; try again", file->name);
    return false;
}

static bool add_snapshots(process_list *snapshots, const process_list *files, const char *folder)
{
    FOR_EACH (file, files) {
        const char *below = file->path + strlen(folder);
        if (!strchr(below + strspn(below, "/"), '/') && is_pickle(file->path) &&
            !files_add_file(snapshots, file->path))
            return false;
    }
    return true;
}

bool files_add_folder(process_list *processes, process_list *snapshots, const char *folder,
                      struct untraced *untraced)
{
    process_list files = {0};
    bool readable = list_files(&files, folder, untraced);
    if (readable)
        parallel_for(files.count, try_start, files.items);

    size_t count_before = processes->count + snapshots->count;
    bool has_traces = false;
    FOR_EACH (file, &files)
        has_traces |= file->info != NULL;
    readable = readable && (has_traces || add_snapshots(snapshots, &files, folder));
    FOR_EACH (file, &files) {
        if (file->info) {
            *ARRAY_PUSH(processes) = *file;
            continue;
        }
        readable = readable && may_skip(file);
        process_clear(file);
    }
    free(files.items);
    if (readable && processes->count + snapshots->count == count_before) {
        log_error("%s has no traces; record one with `mempool run PROGRAM` (" NO_TRACE_HINT ")",
                  folder);
        return false;
    }
    return readable;
}
