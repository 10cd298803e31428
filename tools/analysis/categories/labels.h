/* Gives each block its category, from where it was made and when it was freed, and each site its
 * usual one. Private to this folder. */
#pragma once

#include "tools/analysis/categories/log.h"

void labels_assign(struct categories *categories, const struct trace *trace);
