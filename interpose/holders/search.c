#include "interpose/holders/search.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "interpose/holders/frames.h"
#include "interpose/holders/groups.h"
#include "interpose/holders/unreached.h"
#include "trace/record/recorder.h"

/* The walk ends early, to leave time to use what it found. The rest of the 2 s is for dropping the
 * references. */
#define WALK_ENDS_NS (1300 * NS_PER_MS)
#define GROUPING_ENDS_NS (1850 * NS_PER_MS)

enum { MAX_CHAINED_EXCEPTIONS = 16 };

static bool is_out_of_memory(py_object *exception)
{
    py_object *arguments = py_get(exception, py_find_getset(py_type(exception), "args"));
    const char *message = py_text(py_tuple_item(arguments, 0));
    return strstr(py_type_name(exception), "OutOfMemory") || strstr(message, "out of memory") ||
           strstr(message, "_ALLOC_FAILED");
}

py_object *search_fatal_failure(void)
{
    py_object *last = py_global("sys", "last_exc"); /* from 3.12 */
    last = last ? last : py_global("sys", "last_value");
    py_object *each = last;
    for (int i = 0; i < MAX_CHAINED_EXCEPTIONS && py_has_flag(each, TPFLAGS_EXCEPTION); i++) {
        if (is_out_of_memory(each))
            return last;
        py_object *cause = py_keep(py.PyException_GetCause(each));
        each = cause ? cause : py_keep(py.PyException_GetContext(each));
    }
    return NULL;
}

static void add_module(struct object_walk *walk, py_object *name, py_object *module)
{
    py_object *globals = module ? py.PyModule_GetDict(module) : NULL;
    py.PyErr_Clear();
    walk_add(walk, (struct node){globals, name, NO_NODE, ROOT_MODULE});
}

/* Those frames were running when it failed, so they are roots like any that still run. */
static void add_failed_frames(struct object_walk *walk, py_object *failure)
{
    for (py_object *entry = py_keep(py.PyException_GetTraceback(failure));
         py_is(entry, "traceback") && walk_has_time(walk); entry = py_attribute(entry, "tb_next")) {
        py_object *frame = py_attribute(entry, "tb_frame");
        walk_add(walk, (struct node){frame, NULL, NO_NODE, ROOT_FAILURE});
    }
}

/* Of two paths that are as short, __main__'s wins, then another module's, then a frame's. */
static void add_roots(struct object_walk *walk, py_object *failure)
{
    py_object *modules = py.PyImport_GetModuleDict();
    add_module(walk, py_keep(py.PyUnicode_InternFromString("__main__")),
               py_dict_get(modules, "__main__"));
    for (struct py_items items = py_items_of(modules); py_next_item(&items);)
        add_module(walk, items.key, items.value);
    if (failure)
        add_failed_frames(walk, failure);
    walk_expand(walk, walk_count(walk));
    frames_add_running(walk);
}

/* A graph's nodes refer to Python objects, and those to more graphs. */
static void follow_references(struct object_walk *walk, struct tensors *tensors, uint32_t first,
                              uint64_t start_ns)
{
    do {
        walk_expand(walk, NO_NODE);
        uint64_t halfway_ns = clock_now_ns() / 2 + (start_ns + GROUPING_ENDS_NS) / 2;
        walk_set_deadline(walk, max_u64(walk->deadline_ns, halfway_ns));
        tensors_inspect(tensors);
    } while (walk->expanded < walk_count(walk) && !walk->stopped);
    tensors_group_by_module(tensors, first);
}

static void find_storages(struct object_walk *walk, struct tensors *tensors, py_object *failure,
                          uint64_t start_ns)
{
    walk_set_deadline(walk, start_ns + WALK_ENDS_NS);
    add_roots(walk, failure);
    follow_references(walk, tensors, 0, start_ns);
    if (walk->stopped)
        return;
    uint32_t reached = walk_count(walk);
    unreached_add(walk, tensors->tensor_type);
    follow_references(walk, tensors, reached, start_ns);
}

int search_run(py_object *failure, bool torch_is_still, struct holders *holders)
{
    uint64_t start_ns = clock_now_ns();
    /* Until 3.11 any allocation can start a collection, which would run finalizers. */
    bool pauses_collector = !py.PyUnstable_GC_VisitObjects && py.PyGC_Disable();
    struct object_walk walk = {.index = ADDR_MAP_OF(uint32_t), .codes = ADDR_MAP_OF(char)};
    struct tensors tensors;
    *holders = (struct holders){.at_failure = failure != NULL};
    int error = tensors_begin(&tensors, &walk, torch_is_still);
    if (!error) {
        find_storages(&walk, &tensors, failure, start_ns);
        walk_set_deadline(&walk, start_ns + GROUPING_ENDS_NS);
        groups_make(&walk, &tensors.storages, holders);
        /* Exact while the program stands still, but it may take the writer a second. */
        if (clock_now_ns() - start_ns < NS_PER_S)
            holders->live_bytes = recorder_tensor_bytes();
    }
    holders->objects = walk_count(&walk);
    holders->stopped = walk.stopped;
    holders->lacks_graphs = !tensors.follows_graphs;
    tensors_end(&tensors);
    walk_clear(&walk);
    if (pauses_collector)
        py.PyGC_Enable();
    return tensors.unknown_layout ? ENOEXEC : error;
}
