#include "trace/file/path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char start_folder[PATH_MAX]; /* with its last slash; empty if unknown */

/* Another library's constructor may reach CUDA before ours has run, so path_expand calls it too. */
__attribute__((constructor)) static void remember_start_folder(void)
{
    int saved = errno;
    if (!*start_folder && getcwd(start_folder, sizeof start_folder - 1) && start_folder[1])
        start_folder[strlen(start_folder)] = '/';
    errno = saved;
}

/* Writes the value of the field at `at`, which is past the %, and returns what follows it. */
static const char *expand_field(FILE *out, const char *at, const struct path_fields *fields)
{
    const char *closing = strchr(at, '}');
    if (*at == 'q' && at[1] == '{' && closing) {
        char name[NAME_MAX];
        snprintf(name, sizeof name, "%.*s", (int)(closing - at - 2), at + 2);
        const char *value = getenv(name);
        fputs(value ? value : "", out);
        return closing + 1;
    }
    if (*at == 'h') {
        fputs(fields->host, out);
    } else if (*at == 'p' || *at == 'r') {
        fprintf(out, "%d", *at == 'p' ? fields->pid : fields->rank);
    } else {
        fputc('%', out);
        return at + (*at == '%');
    }
    return at + 1;
}

static bool is_folder(const char *path)
{
    struct stat status;
    return *path &&
           (path[strlen(path) - 1] == '/' || (stat(path, &status) == 0 && S_ISDIR(status.st_mode)));
}

bool path_expand(const char *pattern, const struct path_fields *fields, char path[PATH_MAX])
{
    char *expanded = NULL;
    size_t length;
    FILE *out = open_memstream(&expanded, &length);
    if (!out)
        return false;
    /* A shell leaves the ~ of `--trace=~/t.jsonl` alone. */
    const char *home = getenv("HOME");
    if (home && strncmp(pattern, "~/", 2) == 0) {
        fputs(home, out);
        pattern++;
    }
    while (*pattern) {
        if (*pattern == '%')
            pattern = expand_field(out, pattern + 1, fields);
        else
            fputc(*pattern++, out);
    }

    remember_start_folder();
    bool fits =
        fclose(out) == 0 &&
        snprintf(path, PATH_MAX, "%s%s", *expanded == '/' ? "" : start_folder, expanded) < PATH_MAX;
    free(expanded);
    if (!fits || !is_folder(path))
        return fits;
    size_t end = strlen(path);
    return snprintf(path + end, PATH_MAX - end, "%s%s.%d.jsonl", path[end - 1] == '/' ? "" : "/",
                    fields->host, fields->pid) < (int)(PATH_MAX - end);
}

bool path_tag(const char *path, const char *tag, char tagged[PATH_MAX])
{
    const char *name = basename(path);
    const char *dot = strrchr(name, '.');
    if (!dot || dot == name)
        dot = name + strlen(name);
    return snprintf(tagged, PATH_MAX, "%.*s.%s%s", (int)(dot - path), path, tag, dot) < PATH_MAX;
}

bool path_of_sidecar(const char *path, enum sidecar sidecar, char out[PATH_MAX])
{
    static const char *const endings[SIDECARS] = {"tail", "recent", "recent.new"};
    const char *name = basename(path);
    return snprintf(out, PATH_MAX, "%.*s.%s.%s", (int)(name - path), path, name, endings[sidecar]) <
           PATH_MAX;
}

bool path_of_pending_trace(const char *path, char pending[PATH_MAX])
{
    const char *name = basename(path);
    return snprintf(pending, PATH_MAX, "%.*s.%s" PENDING_RUN_NAME, (int)(name - path), path, name) <
           PATH_MAX;
}

bool path_of_pending_run(const char *pattern, const char *host, char pending[PATH_MAX])
{
    char path[PATH_MAX], other[PATH_MAX];
    if (!path_expand(pattern, &(struct path_fields){host, 0, 0}, path) ||
        !path_expand(pattern, &(struct path_fields){"", 1, 1}, other))
        return false;
    if (strcmp(path, other) == 0 && !strchr(basename(pattern), '%'))
        return path_of_pending_trace(path, pending);
    size_t shared = 0;
    while (path[shared] && path[shared] == other[shared])
        shared++;
    path[shared] = '\0';
    int folder_length = (int)(basename(path) - path);
    return snprintf(pending, PATH_MAX, "%.*s" PENDING_RUN_NAME, folder_length, path) < PATH_MAX;
}

const char *path_as_typed(const char *path)
{
    size_t length = strlen(start_folder);
    return length > 1 && strncmp(path, start_folder, length) == 0 ? path + length : path;
}
