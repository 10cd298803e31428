#include "tools/launch/preload.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/macros.h"
#include "tools/alloc.h"

#define PRELOAD_SEPARATORS ": " /* the loader has no way to escape them */

enum position { FIRST, LAST };

char *preload_find(const char *library)
{
    static const char *const folders[] = {".", "../libexec/mempool", "../lib"};
    char *command = realpath("/proc/self/exe", NULL);
    if (!command) {
        log_error("can't look for %s: /proc/self/exe: %s", library, strerror(errno));
        return NULL;
    }
    const char *home = dirname(command);
    char *found = NULL;
    for (size_t i = 0; i < COUNT_OF(folders) && !found; i++) {
        char *candidate = must_format("%s/%s/%s", home, folders[i], library);
        found = realpath(candidate, NULL);
        free(candidate);
    }
    if (!found)
        log_error("%s is not in %s, nor in ../libexec/mempool or ../lib from there; build or "
                  "install it again",
                  library, home);
    free(command);
    return found;
}

static void add_to_list(const char *variable, const char *entry, enum position position)
{
    const char *old = getenv(variable);
    char *list = !old || !*old       ? must_strdup(entry)
                 : position == FIRST ? must_format("%s:%s", entry, old)
                                     : must_format("%s:%s", old, entry);
    must(setenv(variable, list, true) == 0 ? list : NULL);
    free(list);
}

static bool is_preloaded(const char *library)
{
    char *list = must_strdup(getenv("LD_PRELOAD"));
    bool found = false;
    for (char *rest = list, *entry; !found && (entry = strsep(&rest, PRELOAD_SEPARATORS));) {
        const char *slash = strrchr(entry, '/');
        found = strcmp(slash ? slash + 1 : entry, library) == 0;
    }
    free(list);
    return found;
}

static bool preload(const char *library, enum position position)
{
    if (is_preloaded(library)) /* two copies would each count every call */
        return true;
    char *path = preload_find(library);
    if (!path)
        return false;

    bool usable = !strchr(path, ':');
    if (!usable) {
        log_error("the loader can't preload %s, as the path has a colon; move it", path);
    } else if (strchr(path, ' ')) {
        add_to_list("LD_PRELOAD", library, position);
        add_to_list("LD_LIBRARY_PATH", dirname(path), FIRST); /* this list may have spaces */
    } else {
        add_to_list("LD_PRELOAD", path, position);
    }
    free(path);
    return usable;
}

bool preload_add(bool with_host)
{
    /* The host library goes first, to intercept malloc before jemalloc or tcmalloc. The shim goes
     * last, because a sanitizer's runtime insists on being first. */
    return (!with_host || preload(HOST_LIBRARY, FIRST)) && preload(SHIM_LIBRARY, LAST);
}
