/* Describes this process for the trace's start line: host, rank, job and arguments. It reads the
 * environment, so call it on one of the program's threads. */
#pragma once

#include "base/options.h"
#include "trace/catalog.h"

/* Sets the catalog's process, with secrets masked. False if the host is out of memory. */
bool identity_record(struct catalog *catalog, const struct options *options);
