/* Decides from the roles of a stack's frames who owns an allocation, and whether it grows a
 * framework's cache. Keeps no state; any thread may call. */
#pragma once

#include "interpose/stacks/roles.h"

enum request_kind { REQUEST_DRIVER, REQUEST_HOST, REQUEST_TENSOR };

struct attribution {
    uint8_t owner;          /* enum owner */
    uint8_t owner_of_bytes; /* the same, if the request is for a one-dimensional uint8 tensor */
    uint8_t flags;          /* FLAG_FRAMEWORK, FLAG_BACKWARD */
    bool is_worker;         /* this is one of autograd's threads */
    bool lacks_python;      /* it is, and its whole stack is native code */
    uint16_t node;          /* the node that asked, unless Python code is nearer */
};

/* `roles` are a stack's, innermost first; `kinds` has bit N set if role kind N is among them. */
struct attribution attribution_of(const struct role *roles, size_t depth, uint32_t kinds,
                                  enum request_kind request);
