#include "interpose/stacks/attribution.h"

#include "trace/event.h"

#define KIND(name) (UINT32_C(1) << ROLE_##name)

struct roles {
    const struct role *items;
    size_t count;
};

static struct role innermost(struct roles roles, uint32_t kinds)
{
    for (size_t i = 0; i < roles.count; i++)
        if (kinds >> roles.items[i].kind & 1)
            return roles.items[i];
    return (struct role){.kind = ROLE_PROGRAM, .owner = OWNER_PROGRAM};
}

/* Native code that called into Python doesn't own what the Python code allocates. */
static struct role innermost_before_python(struct roles roles, uint32_t kinds)
{
    return innermost(roles, kinds | KIND(PYTHON));
}

/* Autograd's engine has no node, and hides those further out. */
static uint16_t innermost_node(struct roles roles)
{
    for (const struct role *role = roles.items; role < roles.items + roles.count; role++)
        if (role->node || role->kind == ROLE_BACKWARD || role->kind == ROLE_PYTHON)
            return role->node;
    return 0;
}

static uint8_t owner_of(struct roles roles, struct role library, enum request_kind request)
{
    if (library.kind == ROLE_LIBRARY)
        return library.owner;
    struct role user =
        innermost(roles, ~(KIND(FORWARDER) | KIND(CACHE) | KIND(SEGMENT) | KIND(UNCACHED)));
    if (user.kind == ROLE_WORKSPACE)
        return user.owner;
    return request == REQUEST_TENSOR ? OWNER_TORCH
                                     : innermost(roles, ~(KIND(FORWARDER) | KIND(HELPER))).owner;
}

struct attribution attribution_of(const struct role *items, size_t depth, uint32_t kinds,
                                  enum request_kind request)
{
    struct roles roles = {items, depth};
    struct role requester = innermost(roles, ~KIND(FORWARDER));
    if (requester.kind == ROLE_MAYBE_CACHED) {
        bool is_uncached = innermost(roles, KIND(FRAMEWORK) | KIND(UNCACHED)).kind == ROLE_UNCACHED;
        requester.kind = is_uncached ? ROLE_UNCACHED : ROLE_CACHE;
    }
    struct role cache = {0};
    if (kinds & KIND(SEGMENT))
        cache = innermost_before_python(roles, KIND(SEGMENT));
    if (cache.kind == ROLE_SEGMENT)
        requester = (struct role){ROLE_CACHE, cache.owner, 0};
    struct role library = {0};
    if (kinds & KIND(LIBRARY))
        library = innermost_before_python(roles, KIND(LIBRARY));

    struct attribution attribution = {.owner = requester.owner,
                                      .is_worker = kinds & KIND(AUTOGRAD_THREAD)};
    attribution.lacks_python = attribution.is_worker && !(kinds & KIND(PYTHON));
    bool is_cache = requester.kind == ROLE_CACHE ||
                    (requester.kind == ROLE_FRAMEWORK && library.kind != ROLE_LIBRARY);
    if (is_cache && request == REQUEST_DRIVER)
        attribution.flags = FLAG_FRAMEWORK;
    else
        attribution.owner = owner_of(roles, library, request);
    struct role caller = innermost_before_python(roles, KIND(OPERATOR));
    attribution.owner_of_bytes = caller.kind == ROLE_OPERATOR ? caller.owner : attribution.owner;
    if (kinds & KIND(BACKWARD))
        attribution.flags |= FLAG_BACKWARD;
    attribution.node = innermost_node(roles);
    return attribution;
}
