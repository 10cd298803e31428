/* Tells whether the work that a set of contexts had at some moment has finished, without blocking:
 * one event per context, recorded with cuCtxRecordEvent (CUDA 12.5). Under the shim's lock, and not
 * while a capture is open.
 *
 * The caller owns the map and frees it with addr_map_clear. An event is reused by each recording,
 * and destroyed with its context. */
#pragma once

#include "interpose/core/state/context.h"

#define CONTEXT_EVENTS_EMPTY ADDR_MAP_OF(CUevent) /* by the id of its context */

/* Records an event in each context `other` for which `includes(other, owner)`, such as
 * context_reaches. CUDA_ERROR_NOT_READY if one is closing, or no event can be created. */
CUresult context_events_record(struct addr_map *events, const struct context *owner,
                               bool (*includes)(const struct context *, const struct context *));

/* As cuEventQuery, for all of them. CUDA_ERROR_DEINITIALIZED while a context is closing; once it is
 * destroyed, its work counts as finished. */
CUresult context_events_query(const struct addr_map *events);
