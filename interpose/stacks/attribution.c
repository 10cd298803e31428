#include "interpose/stacks/attribution.h"

#include "trace/event.h"

#define KIND(name) (UINT32_C(1) << ROLE_##name)

struct roles {
    const struct role *items;
    size_t count;
};

/* The innermost frame of one of `kinds`. */
static struct role first_of(struct roles roles, uint32_t kinds)
{
    for (size_t i = 0; i < roles.count; i++)
        if (kinds >> roles.items[i].kind & 1)
            return roles.items[i];
    return (struct role){.kind = ROLE_PROGRAM, .owner = OWNER_PROGRAM};
}

/* Native code that called into Python has no say in what the Python code asks for. */
static struct role first_inside_python(struct roles roles, uint32_t kinds)
{
    return first_of(roles, kinds | KIND(PYTHON));
}

/* Autograd's engine has no node, and hides those further out. */
static uint16_t innermost_node(struct roles roles)
{
    for (const struct role *role = roles.items; role < roles.items + roles.count; role++)
        if (role->node || role->kind == ROLE_BACKWARD || role->kind == ROLE_PYTHON)
            return role->node;
    return 0;
}

static bool fills_cache(struct role asker, struct role library, enum request_kind request)
{
    return request == REQUEST_DRIVER &&
           (asker.kind == ROLE_CACHE ||
            (asker.kind == ROLE_FRAMEWORK && library.kind != ROLE_LIBRARY));
}

static uint8_t owner_of(struct roles roles, struct role library, enum request_kind request)
{
    if (library.kind == ROLE_LIBRARY)
        return library.owner;
    struct role user =
        first_of(roles, ~(KIND(CONDUIT) | KIND(CACHE) | KIND(SEGMENT) | KIND(UNCACHED)));
    if (user.kind == ROLE_WORKSPACE)
        return user.owner;
    return request == REQUEST_TENSOR ? OWNER_TORCH
                                     : first_of(roles, ~(KIND(CONDUIT) | KIND(HELPER))).owner;
}

struct attribution attribution_of(const struct role *items, size_t depth, uint32_t kinds,
                                  enum request_kind request)
{
    struct roles roles = {items, depth};
    struct role asker = first_of(roles, ~KIND(CONDUIT));
    if (asker.kind == ROLE_EITHER) {
        bool is_uncached = first_of(roles, KIND(FRAMEWORK) | KIND(UNCACHED)).kind == ROLE_UNCACHED;
        asker.kind = is_uncached ? ROLE_UNCACHED : ROLE_CACHE;
    }
    if ((kinds & KIND(SEGMENT)) && first_inside_python(roles, KIND(SEGMENT)).kind == ROLE_SEGMENT)
        asker = (struct role){ROLE_CACHE, OWNER_TORCH, 0};
    struct role library = {0};
    if (kinds & KIND(LIBRARY))
        library = first_inside_python(roles, KIND(LIBRARY));

    struct attribution attribution = {.owner = asker.owner, .is_worker = kinds & KIND(WORKER)};
    if (fills_cache(asker, library, request))
        attribution.flags = FLAG_FRAMEWORK;
    else
        attribution.owner = owner_of(roles, library, request);
    struct role caller = first_inside_python(roles, KIND(OPERATOR));
    attribution.owner_of_bytes = caller.kind == ROLE_OPERATOR ? caller.owner : attribution.owner;
    if (kinds & KIND(BACKWARD))
        attribution.flags |= FLAG_BACKWARD;
    attribution.node = innermost_node(roles);
    return attribution;
}
