/* The handles that are valid, so that a stale one gets an error instead of a crash. */
#include <stdlib.h>

#include "base/addr_map.h"
#include "tests/simgpu/sim.h"

static struct addr_map handles = {.slot_words = 2};

void *object_create(enum object_kind kind, size_t size, CUcontext ctx, void (*finish)(void *))
{
    struct object *object = zalloc(size);
    *object = (struct object){.kind = kind, .ctx = ctx, .references = 1, .finish = finish};
    struct object **slot = addr_map_put(&handles, (uintptr_t)object);
    if (!slot)
        die("handles", "out of memory");
    return *slot = object;
}

CUresult object_check(const void *handle, enum object_kind kind)
{
    struct object **slot = addr_map_get(&handles, (uintptr_t)handle);
    return slot && (*slot)->kind == kind ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

void object_hold(void *object)
{
    ((struct object *)object)->references++;
}

void object_drop(void *handle)
{
    struct object *object = handle;
    if (--object->references > 0)
        return;
    if (object->finish)
        object->finish(object);
    free(object);
}

void object_destroy(void *object)
{
    addr_map_remove(&handles, addr_map_get(&handles, (uintptr_t)object));
    object_drop(object);
}

void objects_destroy_all(CUcontext ctx)
{
    size_t cursor = 0;
    for (struct object **slot; (slot = addr_map_next(&handles, &cursor));) {
        if ((*slot)->ctx == ctx) {
            object_destroy(*slot);
            cursor = 0; /* the map has changed */
        }
    }
}
