#include "interpose/holders/tensors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/units.h"
#include "interpose/frameworks/abi/torch.h"
#include "interpose/holders/torch_calls.h"

/* For how much of its storage a tensor covers. */
#define ALL_OF_IT UINT64_MAX
#define ONLY_IF_NEW (ALL_OF_IT - 1) /* all, unless another tensor has the storage */

enum tensor_role { UNKNOWN_ROLE, OTHER, TENSOR, DISPATCHING_TENSOR, MODULE, GRAPH_NODE };

/* A subclass with __torch_dispatch__ may compute its sizes in Python. */
static enum tensor_role find_role(const struct tensors *tensors, py_object *type)
{
    if (py.PyType_IsSubtype(type, tensors->tensor_type)) {
        py_object *dispatch = py._PyType_Lookup(type, tensors->dispatch_name);
        return !dispatch || py_is(dispatch, "builtin_function_or_method") ? TENSOR
                                                                          : DISPATCHING_TENSOR;
    }
    if (tensors->module_type && py.PyType_IsSubtype(type, tensors->module_type))
        return MODULE;
    return py_find_getset(type, "next_functions") ? GRAPH_NODE : OTHER;
}

static enum tensor_role role_of(struct tensors *tensors, py_object *object)
{
    enum tensor_role *role =
        object ? addr_map_put(&tensors->roles, (uintptr_t)py_type(object)) : NULL;
    if (role && !*role)
        *role = find_role(tensors, py_type(object));
    return role ? *role : OTHER;
}

/* The __get__ of one of TensorBase's properties. */
static py_object *getter(py_object *properties, const char *name)
{
    return py_attribute(py_dict_get(properties, name), "__get__");
}

/* A SavedVariable's layout can't be checked at run time, as a tensor's is. */
static bool is_checked_release(void)
{
    const char *version = py_text(py_global("torch.version", "__version__"));
    enum { DECIMAL = 10 };
    return strncmp(version, "2.", 2) == 0 &&
           strtol(version + 2, NULL, DECIMAL) <= TORCH_NEWEST_MINOR;
}

int tensors_begin(struct tensors *tensors, struct object_walk *walk, bool torch_is_still)
{
    *tensors = (struct tensors){.storages = ADDR_MAP_OF(struct storage),
                                .follows_graphs = torch_is_still && is_checked_release(),
                                .torch_is_still = torch_is_still,
                                .walk = walk,
                                .pipe = {-1, -1},
                                .roles = ADDR_MAP_OF(enum tensor_role)};
    py_object *bindings = py_module_dict("torch._C");
    if (!bindings)
        return ENODATA;
    if (pipe2(tensors->pipe, O_CLOEXEC | O_NONBLOCK) != 0)
        return ENOMEM;
    py_object *type = py_dict_get(bindings, "TensorBase");
    type = type ? type : py_dict_get(bindings, "_TensorBase"); /* until 2.1 */
    py_object *module_type = py_global("torch.nn.modules.module", "Module");
    if (!py_has_flag(type, TPFLAGS_TYPE))
        return ENOEXEC;
    tensors->tensor_type = type;
    tensors->module_type = py_has_flag(module_type, TPFLAGS_TYPE) ? module_type : NULL;
    tensors->dispatch_name = py_keep(py.PyUnicode_InternFromString("__torch_dispatch__"));

    py_object *members = py_keep(py.PyObject_GenericGetDict(type, NULL));
    tensors->address = getter(members, "_cdata");
    tensors->base = getter(members, "_base");
    tensors->grad = getter(members, "grad");
    tensors->grad_fn = getter(members, "grad_fn");
    tensors->is_leaf = getter(members, "is_leaf");
    tensors->numel = py_dict_get(members, "numel");
    tensors->element_size = py_dict_get(members, "element_size");
    tensors->untyped_storage = py_dict_get(members, "untyped_storage");
    py_object *guard = py_call(py_dict_get(bindings, "DisableTorchFunction"), NULL);
    tensors->guard = py_call(py_attribute(guard, "__enter__"), NULL) ? guard : NULL;
    return tensors->guard && tensors->dispatch_name && tensors->address && tensors->base &&
                   tensors->grad && tensors->grad_fn && tensors->is_leaf && tensors->numel &&
                   tensors->element_size && tensors->untyped_storage
               ? 0
               : ENOEXEC;
}

void tensors_end(struct tensors *tensors)
{
    py_object *leave = py_attribute(tensors->guard, "__exit__");
    if (leave)
        py_keep(py.PyObject_CallFunctionObjArgs(leave, py.None, py.None, py.None, NULL));
    addr_map_clear(&tensors->storages);
    addr_map_clear(&tensors->roles);
    for (int i = 0; i < 2 && tensors->pipe[i] >= 0; i++)
        close(tensors->pipe[i]);
}

/* Unless PyTorch is still, an operator such as set_ may free a storage while we read it. The
 * kernel copies it through a pipe, and fails where we would fault. The system call is made
 * directly, since the sanitizers' write() would report the read. */
static bool copy_safely(const struct tensors *tensors, void *to, const char *from, size_t bytes)
{
    ssize_t count = syscall(SYS_write, tensors->pipe[1], from, bytes);
    return count > 0 && read(tensors->pipe[0], to, count) == (ssize_t)bytes;
}

/* False if the tensor has no storage, or got another one meanwhile. */
static bool read_storage(const struct tensors *tensors, const void *impl,
                         struct torch_storage *storage)
{
    size_t header_bytes = tensors->header_bytes;
    const char *const *field = &PY_FIELD(const char *, impl, header_bytes);
    const char *start = __atomic_load_n(field, __ATOMIC_ACQUIRE);
    return start && copy_safely(tensors, storage, start + header_bytes, sizeof *storage) &&
           start == __atomic_load_n(field, __ATOMIC_ACQUIRE);
}

/* Storages are read in place: a saved tensor has no Python object, and data_ptr() may copy. This
 * checks the layout against what PyTorch says of one tensor. */
static void learn_layout(struct tensors *tensors, py_object *tensor, const void *impl)
{
    py_object *storage = py_call(tensors->untyped_storage, tensor);
    py_object *address = py_attribute(storage, "_cdata");
    size_t bytes = py_call_for_size(py_attribute(storage, "nbytes"), NULL);
    if (!address || !bytes)
        return;
    const char *expected = (const char *)py.PyLong_AsSize_t(address);
    for (size_t header = TORCH_HEADER_BYTES; header <= TORCH_OLD_HEADER_BYTES;
         header += sizeof(void *))
        if (PY_FIELD(char *, impl, header) == expected &&
            ((const struct torch_storage *)(expected + header))->bytes == bytes)
            tensors->header_bytes = header;
    tensors->unknown_layout = !tensors->header_bytes;
}

/* Asking for the storage would take a reference to one that may just have been freed. Under the
 * longer header, what is in the place of the shorter one's storage is a count, and no address. */
static void probe_layout(struct tensors *tensors, const void *impl, uint64_t viewed_bytes)
{
    struct torch_storage found;
    for (tensors->header_bytes = TORCH_HEADER_BYTES;
         viewed_bytes && tensors->header_bytes <= TORCH_OLD_HEADER_BYTES;
         tensors->header_bytes += sizeof(void *))
        if (read_storage(tensors, impl, &found) && found.bytes >= viewed_bytes &&
            found.data.device.type == TORCH_DEVICE_CUDA)
            return;
    tensors->header_bytes = 0;
}

static void note_storage(struct tensors *tensors, const void *impl, struct storage use)
{
    struct torch_storage found;
    if (!tensors->header_bytes || !read_storage(tensors, impl, &found) || !found.data.data ||
        found.data.device.type != TORCH_DEVICE_CUDA)
        return;
    struct storage *storage = addr_map_put(&tensors->storages, (uintptr_t)found.data.data);
    tensors->walk->stopped |= !storage;
    if (!storage || (storage->bytes && use.viewed_bytes == ONLY_IF_NEW))
        return;
    if (!storage->bytes)
        *storage = (struct storage){found.bytes, 0, use.node, use.is_saved};
    storage->viewed_bytes += min_u64(use.viewed_bytes, storage->bytes - storage->viewed_bytes);
}

static void add_child(struct tensors *tensors, uint32_t parent, py_object *object, enum edge edge)
{
    if (!object || object == py.None)
        return;
    struct object_walk *walk = tensors->walk;
    uint32_t known = walk_find(walk, object);
    if (known == NO_NODE)
        walk_add(walk, (struct node){object, NULL, parent, edge});
    else if (walk_node(walk, known)->parent == parent && edge == EDGE_GRAD_FN)
        walk_node(walk, known)->edge = edge; /* the collector sees a custom Function's ctx */
}

/* A view's own grad_fn saves nothing, and reading it may rebuild it; its base has the graph.
 * Reading the grad of a tensor that isn't a leaf would warn. */
static void inspect_tensor(struct tensors *tensors, uint32_t node, enum tensor_role role)
{
    py_object *tensor = walk_node(tensors->walk, node)->object;
    const void *impl = (const void *)py_call_for_size(tensors->address, tensor);
    if (!impl)
        return;
    uint64_t viewed_bytes = ALL_OF_IT;
    if (role == TENSOR) {
        viewed_bytes = py_call_for_size(tensors->numel, tensor) *
                       py_call_for_size(tensors->element_size, tensor);
        if (!tensors->header_bytes && tensors->torch_is_still)
            learn_layout(tensors, tensor, impl);
        else if (!tensors->header_bytes)
            probe_layout(tensors, impl, viewed_bytes);
    }
    /* Such is the object of a view's base, once the program has dropped it. So is a gradient's or a
     * saved tensor's if graphs aren't followed, and native code mustn't be blamed for those. */
    if (walk_node(tensors->walk, node)->edge == ROOT_NATIVE) {
        if (!tensors->follows_graphs)
            return;
        viewed_bytes = ONLY_IF_NEW;
    }
    note_storage(tensors, impl, (struct storage){.viewed_bytes = viewed_bytes, .node = node});
    if (!tensors->follows_graphs)
        return;
    py_object *base = py_call(tensors->base, tensor);
    if (!base)
        return;
    tensor = base == py.None ? tensor : base;
    if (py_call_for_size(tensors->is_leaf, tensor))
        add_child(tensors, node, py_call(tensors->grad, tensor), EDGE_GRAD);
    else
        add_child(tensors, node, py_call(tensors->grad_fn, tensor), EDGE_GRAD_FN);
}

/* Unpacking would run the program's saved-tensor hooks. A SavedVariable that has those, or has been
 * freed, holds the undefined tensor, whose reference count is 0. */
static void note_saved(struct tensors *tensors, uint32_t node, py_object *saved)
{
    if (strcmp(py_type_name(saved), TORCH_SAVED_TENSOR_TYPE) != 0)
        return;
    const void *variable = PY_FIELD(void *, saved, PY_OBJECT_BYTES); /* pybind11's value */
    const void *impl = variable ? PY_FIELD(void *, variable, 0) : NULL;
    if (impl && PY_FIELD(uint32_t, impl, sizeof(void *)))
        note_storage(tensors, impl, (struct storage){0, ALL_OF_IT, node, true});
}

static void inspect_graph_node(struct tensors *tensors, uint32_t node)
{
    py_object *object = walk_node(tensors->walk, node)->object, *item;
    for (py_object *type = py_type(object); type; type = py.PyType_GetSlot(type, TP_BASE)) {
        for (const struct py_getset *each = py.PyType_GetSlot(type, TP_GETSET); each && each->name;
             each++) {
            if (strncmp(each->name, TORCH_RAW_SAVED, strlen(TORCH_RAW_SAVED)) == 0) {
                py_object *saved = py_get(object, each);
                note_saved(tensors, node, saved);
                for (size_t i = 0; (item = py_tuple_item(saved, i)); i++)
                    note_saved(tensors, node, item);
            } else if (strcmp(each->name, "next_functions") == 0) {
                py_object *next = py_get(object, each);
                for (size_t i = 0; (item = py_tuple_item(next, i)); i++)
                    add_child(tensors, node, py_tuple_item(item, 0), EDGE_IN_GRAPH);
            } else if (strcmp(each->name, "variable") == 0) { /* AccumulateGrad's leaf */
                add_child(tensors, node, py_get(object, each), EDGE_IN_GRAPH);
            }
        }
    }
}

void tensors_inspect(struct tensors *tensors)
{
    struct object_walk *walk = tensors->walk;
    for (; tensors->inspected < walk_count(walk) && walk_has_time(walk); tensors->inspected++) {
        if (torch_calls_are_running()) /* an audit hook has let another thread have the GIL */
            tensors->torch_is_still = tensors->follows_graphs = false;
        enum tensor_role role = role_of(tensors, walk_node(walk, tensors->inspected)->object);
        if (role == TENSOR || role == DISPATCHING_TENSOR)
            inspect_tensor(tensors, tensors->inspected, role);
        else if (role == GRAPH_NODE && tensors->follows_graphs)
            inspect_graph_node(tensors, tensors->inspected);
    }
}

static bool is_beneath(struct object_walk *walk, uint32_t node, uint32_t ancestor)
{
    while (node != NO_NODE && node != ancestor && walk_has_time(walk))
        node = walk_node(walk, node)->parent;
    return node != NO_NODE;
}

static void adopt(struct object_walk *walk, uint32_t module, py_object *dict, enum edge edge,
                  uint32_t first)
{
    for (struct py_items items = py_items_of(dict); py_next_item(&items);) {
        uint32_t child = walk_find(walk, items.value);
        if (child != NO_NODE && child >= first && walk_node(walk, child)->edge != edge &&
            !is_beneath(walk, module, child))
            *walk_node(walk, child) = (struct node){items.value, items.key, module, edge};
    }
}

void tensors_group_by_module(struct tensors *tensors, uint32_t first)
{
    struct object_walk *walk = tensors->walk;
    for (uint32_t node = first; node < walk_count(walk) && walk_has_time(walk); node++) {
        py_object *module = walk_node(walk, node)->object;
        if (role_of(tensors, module) != MODULE)
            continue;
        py_object *attributes = py_keep(py.PyObject_GenericGetDict(module, NULL));
        adopt(walk, node, py_dict_get(attributes, "_modules"), EDGE_SUBMODULE, first);
        adopt(walk, node, py_dict_get(attributes, "_parameters"), EDGE_PARAMETER, first);
        adopt(walk, node, py_dict_get(attributes, "_buffers"), EDGE_BUFFER, first);
    }
}
