#include "trace/record/notice.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "trace/catalog.h"

enum { MAX_NOTICE_BYTES = 1024 };

void notice(const char *name, const char *format, ...)
{
    if (catalog_find_named(&process_catalog, TABLE_NOTICE, name))
        return;
    int saved_errno = errno;
    char text[MAX_NOTICE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    catalog_add_named(&process_catalog, TABLE_NOTICE, name, text);
    log_error("%s", text);
    errno = saved_errno;
}
