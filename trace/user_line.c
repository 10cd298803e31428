/* Finds the user's own frame in a Python stack. Only file names are used, so the answer is the same
 * on any machine that the trace is copied to. */
#include <fnmatch.h>
#include <string.h>

#include "base/macros.h"
#include "trace/catalog.h"

/* From the most useful to show to the least. */
enum authorship { BY_USER, BY_PACKAGE, BY_FRAMEWORK };

/* Installed packages that only do what their caller asks. */
static const char *const frameworks[] = {"torch",  "triton", "cupy",  "cupyx",      "jax",
                                         "jaxlib", "numba",  "numpy", "numba_cuda", "mempool"};

/* The standard library, and code that Python or a tracer made. */
static const char *const runtime_files[] = {
    "*/lib/python3.[0-9]*/*",
    "*/lib64/python3.[0-9]*/*",
    "<frozen *",
    "<eval_with_key>*",
    "*/mempool/__init__.py",
    AUTOGRAD_FILE,
    NATIVE_FILE,
};

/* What torch.compile writes is the model, in another form. Each file is named by a hash. */
bool file_is_generated(const char *file)
{
    enum { HASH_LETTERS = 52 };
    const char *name = basename(file);
    return strstr(file, "/torchinductor_") ||
           (*name == 'c' && strspn(name, "abcdefghijklmnopqrstuvwxyz234567") == HASH_LETTERS &&
            strcmp(name + HASH_LETTERS, ".py") == 0);
}

static enum authorship authorship_of_package(const char *path)
{
    size_t length = strcspn(path, "/.");
    for (size_t i = 0; i < COUNT_OF(frameworks); i++)
        if (strlen(frameworks[i]) == length && memcmp(frameworks[i], path, length) == 0)
            return BY_FRAMEWORK;
    return BY_PACKAGE;
}

/* The stub that pip installs for a package's command, such as bin/torchrun. */
static bool is_entry_point(const char *file)
{
    const char *name = strstr(file, "/bin/");
    return name && !strpbrk(name + strlen("/bin/"), "./");
}

static enum authorship authorship_of(const char *file)
{
    const char *packages = strstr(file, "/site-packages/");
    if (!packages)
        packages = strstr(file, "/dist-packages/");
    if (packages)
        return authorship_of_package(strchr(packages + 1, '/') + 1);
    if (file_is_generated(file) || strcmp(file, INDUCTOR_FILE) == 0)
        return BY_PACKAGE;
    for (size_t i = 0; i < COUNT_OF(runtime_files); i++)
        if (fnmatch(runtime_files[i], file, 0) == 0)
            return BY_FRAMEWORK;
    return is_entry_point(file) || !*file ? BY_FRAMEWORK : BY_USER;
}

/* A buffer of torch.compile is the best there is only if the model's own lines don't follow it. */
static bool is_stand_in(const struct catalog *catalog, const struct python_part *part, uint32_t i)
{
    const char *file = catalog_function(catalog, part->frames[i].function)->file;
    if (strcmp(file, INDUCTOR_FILE) == 0 && i + 1 < part->depth)
        return !file_is_generated(catalog_function(catalog, part->frames[i + 1].function)->file);
    return strcmp(file, NATIVE_FILE) == 0;
}

/* The innermost frame that is at least as useful as `wanted`, or else the most useful one. */
static struct source_line innermost_by(const struct catalog *catalog, uint32_t stack,
                                       enum authorship wanted)
{
    const struct python_part *part = stack_python(catalog, stack);
    struct source_line best = {0};
    enum authorship best_authorship = BY_FRAMEWORK;
    for (uint32_t i = 0; i < part->depth && best_authorship > wanted; i++) {
        const struct function_info *function = catalog_function(catalog, part->frames[i].function);
        enum authorship authorship = authorship_of(function->file);
        if (!is_stand_in(catalog, part, i) && (!best.file || authorship < best_authorship)) {
            best = (struct source_line){function->file, function->name, part->frames[i].line, i};
            best_authorship = authorship;
        }
    }
    return best;
}

struct source_line catalog_user_line(const struct catalog *catalog, uint32_t stack)
{
    return innermost_by(catalog, stack, BY_USER);
}

struct source_line catalog_user_caller(const struct catalog *catalog, uint32_t stack,
                                       struct source_line callee)
{
    const struct python_part *part = stack_python(catalog, stack);
    for (uint32_t i = callee.depth + 1; i < part->depth; i++) {
        const struct function_info *function = catalog_function(catalog, part->frames[i].function);
        if (authorship_of(function->file) == BY_USER)
            return (struct source_line){function->file, function->name, part->frames[i].line, i};
    }
    return (struct source_line){0};
}

struct source_line catalog_library_line(const struct catalog *catalog, uint32_t stack)
{
    struct source_line line = innermost_by(catalog, stack, BY_PACKAGE);
    return line.depth < catalog_user_line(catalog, stack).depth ? line : (struct source_line){0};
}
