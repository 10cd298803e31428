#include "trace/record/identity/identity.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "trace/record/identity/launcher.h"
#include "trace/record/identity/secrets.h"

/* From /proc, because CUDA may be reached from a constructor, before anything has shown us argv. */
static char **masked_arguments(uint32_t *count)
{
    char *arguments[CATALOG_MAX_ARGUMENTS + 1] = {0};
    FILE *file = fopen("/proc/self/cmdline", "rce"); /* c: no cancellation points */
    *count = 0;
    while (file && *count < CATALOG_MAX_ARGUMENTS &&
           getdelim(&arguments[*count], &(size_t){0}, '\0', file) > 0)
        ++*count;
    if (file)
        fclose(file);

    char **masked = secrets_mask(arguments, *count);
    for (uint32_t i = 0; i <= *count; i++)
        free(arguments[i]);
    return masked;
}

bool identity_record(struct catalog *catalog, const struct options *options)
{
    struct launcher launcher = launcher_read(options->role);
    struct utsname system;
    uname(&system);
    char *cwd = getcwd(NULL, 0);
    uint32_t argc;
    char **argv = masked_arguments(&argc);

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
