#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/control_characters.h"

enum { MAX_LINE_BYTES = 4096 }; /* PIPE_BUF: up to this, a write to a pipe is never split */

static enum log_level current_level = LOG_INFO;

void log_set_level(enum log_level level)
{
    current_level = level;
}

static struct stat first_stderr;
static bool knows_first_stderr;

__attribute__((constructor)) static void remember_stderr(void)
{
    int saved_errno = errno;
    fstat(STDERR_FILENO, &first_stderr);
    knows_first_stderr = true;
    errno = saved_errno;
}

/* A program that closed stderr may have reused descriptor 2 for a file or socket of its own. A pipe
 * or terminal that dup2 put there is a redirection, as in Jupyter. */
static bool is_still_stderr(void)
{
    struct stat now;
    if (fstat(STDERR_FILENO, &now) != 0)
        return false;
    if (!knows_first_stderr ||
        (now.st_dev == first_stderr.st_dev && now.st_ino == first_stderr.st_ino))
        return true;
    return (S_ISFIFO(now.st_mode) || isatty(STDERR_FILENO)) && fcntl(STDERR_FILENO, F_GETFD) == 0;
}

/* Writing to it would end the program with SIGPIPE. */
static bool has_lost_its_reader(void)
{
    struct pollfd state = {.fd = STDERR_FILENO};
    return poll(&state, 1, 0) > 0;
}

static void write_line(enum log_level level, const char *format, va_list arguments)
{
    if (level > current_level)
        return;
    HOLD_CANCELLATION();
    int saved_errno = errno;
    char line[MAX_LINE_BYTES] = "mempool: ";
    size_t length = sizeof "mempool: " - 1;
    vsnprintf(line + length, sizeof line - length, format, arguments);
    control_characters_replace(line, "");
    length = strlen(line);
    line[length++] = '\n';
    if (is_still_stderr() && !has_lost_its_reader())
        while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
            continue;
    errno = saved_errno;
}

#define DEFINE_LOGGER(name, level)            \
    void name(const char *format, ...)        \
    {                                         \
        va_list arguments;                    \
        va_start(arguments, format);          \
        write_line(level, format, arguments); \
        va_end(arguments);                    \
    }

DEFINE_LOGGER(log_error, LOG_QUIET)
DEFINE_LOGGER(log_info, LOG_INFO)
DEFINE_LOGGER(log_debug, LOG_DEBUG)
