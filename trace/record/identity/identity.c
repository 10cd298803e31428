#include "trace/record/identity/identity.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "trace/record/identity/launcher.h"
#include "trace/record/identity/secrets.h"

/* From /proc, because CUDA may be reached from a constructor, before anything has shown us argv.
 * Free them with secrets_free. */
static char **read_arguments(uint32_t *count)
{
    char **arguments = calloc(CATALOG_MAX_ARGUMENTS + 1, sizeof *arguments);
    FILE *file = arguments ? fopen("/proc/self/cmdline", "rce") : NULL; /* c: no cancellation */
    *count = 0;
    while (file && *count < CATALOG_MAX_ARGUMENTS &&
           getdelim(&arguments[*count], &(size_t){0}, '\0', file) > 0)
        ++*count;
    if (file)
        fclose(file);
    return arguments;
}

/* setproctitle and `exec -a` can put any text in argv[0], a whole command line included. So it is
 * kept only if it names the file that was executed, or is short for it as python is for python3. */
static char *program_name(const char *claimed)
{
    char executable[PATH_MAX] = SECRET_MASK;
    ssize_t length = readlink("/proc/self/exe", executable, sizeof executable - 1);
    if (length > 0)
        executable[length] = '\0';
    const char *name = basename(claimed), *executed = (const char *)getauxval(AT_EXECFN);
    bool is_genuine = *name && !strpbrk(claimed, " =:") &&
                      (strncmp(name, basename(executable), strlen(name)) == 0 ||
                       (executed && strcmp(name, basename(executed)) == 0));
    return strdup(is_genuine ? claimed : executable);
}

/* Frees `arguments`. */
static char **mask_arguments(char **arguments, uint32_t count)
{
    char *claimed = arguments[0];
    arguments[0] = count ? program_name(claimed) : NULL;
    char **masked = arguments[0] || !count ? secrets_mask(arguments, count) : NULL;
    free(arguments[0]);
    arguments[0] = claimed;
    secrets_free(arguments);
    return masked;
}

bool identity_record(struct catalog *catalog, const struct options *options)
{
    struct launcher launcher = launcher_read(options->role);
    struct utsname system;
    uname(&system);
    char *cwd = getcwd(NULL, 0);
    uint32_t argc;
    char **argv = read_arguments(&argc);
    if (argv && options->argv == ARGV_SAFE) {
        argv = mask_arguments(argv, argc);
        secrets_hash_job(launcher.job, sizeof launcher.job);
    }

    struct process_info process = {
        .host = system.nodename,
        .role = launcher.role,
        .job = launcher.job,
        .run = getenv(RUN_ID_VARIABLE),
        .pool = pool_kind_name(options->pool),
        .cwd = cwd,
        .argv = (const char *const *)argv,
        .argc = argc,
        .pid = getpid(),
        .rank = launcher.rank,
        .local_rank = launcher.local_rank,
        .limit_bytes = options->limit_bytes == OPTION_UNLIMITED ? 0 : options->limit_bytes,
        .unix_ns = clock_read_ns(CLOCK_REALTIME),
    };
    bool recorded = argv && catalog_set_process(catalog, &process);
    secrets_free(argv);
    free(cwd);
    return recorded;
}
