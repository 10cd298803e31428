/* What a walk's nodes are to PyTorch: tensors and their storages, nn.Modules, and autograd's nodes
 * with the tensors that they have saved. It goes through PyTorch's C getters, never a subclass's,
 * and with __torch_function__ off. The caller holds the GIL.
 *
 * Unless PyTorch is still (torch_calls.h), it calls only the getters of a tensor's own fields, and
 * reads its storage in a way that can't fault. */
#pragma once

#include "interpose/holders/walk.h"

struct storage {
    uint64_t bytes, viewed_bytes;
    uint32_t node; /* the first that keeps it */
    bool is_saved; /* by that node, of a graph */
};

struct tensors {
    struct addr_map storages; /* on a CUDA device, by address */
    py_object *tensor_type;
    bool follows_graphs; /* and gradients */
    bool unknown_layout;

    /* Private. */
    struct object_walk *walk;
    struct addr_map roles; /* by type */
    uint32_t inspected;    /* the nodes before this */
    py_object *module_type, *guard, *dispatch_name;
    py_object *address, *base, *grad, *grad_fn, *is_leaf, *numel, *element_size, *untyped_storage;
    bool torch_is_still;
    int pipe[2];
    size_t header_bytes; /* of a c10::intrusive_ptr_target; 0 until a tensor has shown it */
};

/* Returns 0, ENODATA if PyTorch hasn't been imported, ENOEXEC if it lacks what we need, or ENOMEM.
 * Call tensors_end either way. */
int tensors_begin(struct tensors *tensors, struct object_walk *walk, bool torch_is_still);

/* Notes the storages of the nodes that are new, and adds nodes for their gradients and graphs. */
void tensors_inspect(struct tensors *tensors);

/* Puts each submodule, parameter and buffer from node `first` on beneath its nn.Module, even if an
 * optimizer or a frame has a shorter path to it. */
void tensors_group_by_module(struct tensors *tensors, uint32_t first);

void tensors_end(struct tensors *tensors);
