/* Who this process is, for the trace's start line. Reads the environment, so call it on a thread of
 * the program's. */
#pragma once

#include "base/options.h"
#include "trace/catalog.h"

/* Sets the catalog's process, with secrets masked. False if the host is out of memory. */
bool identity_record(struct catalog *catalog, const struct options *options);
