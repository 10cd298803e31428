#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/cancel.h"

enum { MAX_LINE_BYTES = 4096 }; /* PIPE_BUF: up to this, a write to a pipe is never split */

static enum log_level current_level = LOG_INFO;

void log_set_level(enum log_level level)
{
    current_level = level;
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
    for (; line[length]; length++)
        if ((unsigned char)line[length] < ' ' || line[length] == '\x7f')
            line[length] = '?';
    line[length++] = '\n';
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
