#include "tools/runs/lines.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "tools/runs/native_frames.h"
#include "trace/frame_paths.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *all_lines; /* a tsearch tree */

static int compare_lines(const void *a, const void *b)
{
    const struct line *x = a, *y = b;
    int order = strcmp(x->name, y->name);
    return order ? order : strcmp(x->file, y->file);
}

/* The trace's time of writing stands for the run's: the clock in the trace is another machine's. */
static void locate_source(struct line *line, const struct reading *reading)
{
    const char *folder = reading->trace.catalog.process->cwd;
    bool is_relative = *line->file && *line->file != '/' && *folder;
    line->path = is_relative ? must_format("%s/%s", folder, line->file) : line->file;
    struct stat status;
    line->traced_unix_s = stat(reading->process->path, &status) == 0 ? status.st_mtime : 0;
}

/* Takes over `name`, and copies the rest of the text if the line is new. */
static const struct line *intern(const struct reading *reading, char *name, struct line like)
{
    like.name = name;
    like.file = like.file ? like.file : "";
    like.function = like.function ? like.function : "";

    pthread_mutex_lock(&lock);
    struct line **slot = must(tsearch(&like, &all_lines, compare_lines));
    if (*slot == &like) {
        like.file = must_strdup(like.file);
        like.function = must_strdup(like.function);
        locate_source(&like, reading);
        *slot = memcpy(must_calloc(1, sizeof like), &like, sizeof like);
    } else {
        free(name);
    }
    const struct line *line = *slot;
    pthread_mutex_unlock(&lock);
    return line;
}

static const struct line *source_line(const struct reading *reading, const char *file,
                                      const char *function, uint32_t number, bool is_python)
{
    struct line like = {.file = file, .function = function, .is_python = is_python};
    if (strcmp(file, AUTOGRAD_FILE) == 0 || strcmp(file, NATIVE_FILE) == 0 ||
        strcmp(file, INDUCTOR_FILE) == 0)
        return intern(reading, must_strdup(function), like);
    like.file = relative_path(&reading->trace.catalog, file);
    like.number = number;
    char *name =
        must_format("%s:%u%s%s", short_path(like.file), number, *function ? " in " : "", function);
    return intern(reading, name, like);
}

/* NULL if `line` has no file. */
static const struct line *python_line(const struct reading *reading, struct source_line line)
{
    return line.file ? source_line(reading, line.file, line.function, line.line, true) : NULL;
}

static const struct line *native_line(const struct reading *reading,
                                      const struct named_frame *frame)
{
    if (*frame->file)
        return source_line(reading, frame->file, frame->function, frame->line, false);
    const char *module = *frame->module ? basename(frame->module) : "?";
    if (*frame->function)
        return intern(reading, must_format("%s in %s", module, frame->function),
                      (struct line){.function = frame->function});
    return intern(reading, must_format("%s+%#llx", module, (unsigned long long)frame->offset),
                  (struct line){0});
}

static const struct line *library_line(const struct reading *reading, uint32_t stack)
{
    return python_line(reading, catalog_library_line(&reading->trace.catalog, stack));
}

/* Without the file, a program's own frames look like those of the CUDA runtime inside it. */
static void warn_if_unnamed(const struct named_frame *frame)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (frame->lacks_module && *frame->module && !atomic_flag_test_and_set(&said))
        log_error("%s is missing or was rebuilt since the run, so its lines have no names",
                  frame->module);
}

/* The user's own line, or the one `levels` calls further out. NULL if there is none. */
static const struct line *user_line(const struct reading *reading, uint32_t stack, unsigned levels)
{
    const struct catalog *catalog = &reading->trace.catalog;
    struct source_line python = catalog_user_line(catalog, stack);
    if (python.file) {
        for (; levels && python.file; levels--)
            python = catalog_user_caller(catalog, stack, python);
        return python_line(reading, python);
    }
    named_frames frames = name_likely_frames(catalog, stack);
    const struct named_frame *frame = frames.count ? user_frame(&frames) : NULL;
    if (frame)
        warn_if_unnamed(frame);
    for (; levels && frame; levels--)
        frame = user_caller(&frames, frame);
    const struct line *line = frame ? native_line(reading, frame) : NULL;
    free(frames.items);
    return line;
}

enum line_role line_role(const struct reading *reading, const struct line *line)
{
    const enum line_role *role = addr_map_get(&reading->line_roles, (uintptr_t)line);
    return role ? *role : LINE_PLAIN;
}

const struct line *caller_of_line(const struct reading *reading, uint32_t stack, unsigned levels)
{
    unsigned wrappers = 0;
    const struct line *line = user_line(reading, stack, 0);
    for (const struct line *caller; line && line_role(reading, line) == LINE_WRAPPER &&
                                    (caller = user_line(reading, stack, wrappers + 1));
         wrappers++)
        line = caller;
    return levels ? user_line(reading, stack, wrappers + levels) : line;
}

const struct line *line_of(struct reading *reading, uint32_t stack)
{
    const struct line **known = must(addr_map_put(&reading->stack_lines, stack));
    if (!*known && reading->library_lines)
        *known = library_line(reading, stack);
    if (!*known)
        *known = caller_of_line(reading, stack, 0);
    if (!*known)
        *known = intern(reading, must_strdup(NO_STACK_NAME), (struct line){0});
    return *known;
}

const struct line *line_in_library(const struct reading *reading, uint32_t stack)
{
    return reading->library_lines ? NULL : library_line(reading, stack);
}

const struct line *split_line_of(struct reading *reading, uint32_t stack)
{
    const struct line *line = line_of(reading, stack);
    const struct line *inner =
        line_role(reading, line) == LINE_SPLIT ? line_in_library(reading, stack) : NULL;
    return inner ? inner : line;
}

const struct line *line_of_scope(const struct reading *reading, uint32_t scope)
{
    const struct scope_info *info = catalog_scope(&reading->trace.catalog, scope);
    char *path = must_strdup(scope ? info->name : "(no scope)");
    while (info->parent && strlen(path) < CATALOG_MAX_TEXT) {
        info = catalog_scope(&reading->trace.catalog, info->parent);
        char *longer = must_format("%s/%s", info->name, path);
        free(path);
        path = longer;
    }
    return intern(reading, path, (struct line){0});
}

const struct line *line_named(const struct reading *reading, const char *name)
{
    return intern(reading, must_strdup(name), (struct line){0});
}

const struct line *line_of_node(const struct reading *reading, uint32_t stack)
{
    const struct catalog *catalog = &reading->trace.catalog;
    const struct python_part *python = stack_python(catalog, stack);
    const struct function_info *innermost =
        catalog_function(catalog, python->depth ? python->frames[0].function : 0);
    if (strcmp(innermost->file, AUTOGRAD_FILE) != 0)
        return NULL;
    return source_line(reading, innermost->file, innermost->name, 0, true);
}

/* Stacks share most of their frames, so each is named once. */
static const struct line *python_frame_line(struct reading *reading, struct python_frame frame)
{
    const struct catalog *catalog = &reading->trace.catalog;
    const struct line **known =
        must(addr_map_put(&reading->frame_lines, (uint64_t)frame.function << 32 | frame.line));
    if (!*known) {
        const struct function_info *function = catalog_function(catalog, frame.function);
        *known = source_line(reading, function->file, function->name, frame.line, true);
    }
    return *known;
}

line_list frames_of(struct reading *reading, uint32_t stack, bool native)
{
    const struct catalog *catalog = &reading->trace.catalog;
    const struct python_part *python = stack_python(catalog, stack);
    line_list lines = {0};
    named_frames named =
        native || !python->depth ? name_native_frames(catalog, stack) : (named_frames){0};
    FOR_EACH (frame, &named)
        if (!python->depth || !is_interpreter_frame(frame))
            *ARRAY_PUSH(&lines) = native_line(reading, frame);
    free(named.items);
    for (uint32_t i = 0; i < python->depth; i++)
        *ARRAY_PUSH(&lines) = python_frame_line(reading, python->frames[i]);
    return lines;
}
