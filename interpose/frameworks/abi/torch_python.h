/* The names in PyTorch's Python code that the shim relies on for nn.Modules and torch.compile.
 * interpose/labels/dynamo.c has the attributes of a graph. `make test-versions` runs them on the
 * real wheels. Whatever is missing is only lost, with a notice: objects are read through Python's
 * own API. */
#pragma once

#define TORCH_BINDINGS_LIBRARY "libtorch_python.so" /* which releases the GIL for operators */

#define TORCH_MODULE_SOURCE "torch.nn.modules.module"
#define TORCH_MODULE_FILE "torch/nn/modules/module.py"
#define TORCH_MODULE_CALL "_wrapped_call_impl" /* Module.__call__ */
#define TORCH_MODULE_INNER_CALL "_call_impl"
#define TORCH_MODULE_APPLY "_apply"
#define TORCH_MODULE_CHILDREN "_modules"

/* Modules that stand for their one child, and are left out of paths: X(class or "", child). */
#define TORCH_WRAPPERS(X)                  \
    X("", "_orig_mod")                     \
    X("", "_fsdp_wrapped_module")          \
    X("", "_checkpoint_wrapped_module")    \
    X("DistributedDataParallel", "module") \
    X("DataParallel", "module")

/* The method of OutputGraph that sets the grad mode around the call of Dynamo's backend. */
#define TORCH_DYNAMO_HANDS_OVER "restore_global_state"

/* Its first argument is the graph whose nodes Inductor's comments name. Under DDP that is one of
 * several pieces of Dynamo's graph, each with names of its own and run by a module so named. */
#define TORCH_AOT_AUTOGRAD "aot_module_simplified"
#define TORCH_GRAPH_PIECE "compiled_submod_"

/* How far out those methods' frames may be, when the grad mode is set and when CUDA starts. */
enum { TORCH_GRAD_MODE_DEPTH = 3, TORCH_START_DEPTH = 8 };
