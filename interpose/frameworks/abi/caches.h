/* The symbols by which the caches of RMM and ggml are recognised in a stack. None is hooked. ONNX
 * Runtime is stripped, and allocates only for its arena, so its file's name is enough. */
#pragma once

/* RMM's classes are templates until 26.02, and since then in a namespace for each release. So a
 * symbol of RMM's is of a cache if it has one of these anywhere. */
#define RMM_NAMESPACE "_ZN3rmm"
#define RMM_CACHES \
    "pool_memory_resource", "fixed_size_memory_resource", "arena_memory_resource", "global_arena"

/* ggml's two pools for temporaries. Its other buffers, such as weights, are in use as a whole. */
#define GGML_ROLES(X)                                      \
    X("_ZN18ggml_cuda_pool_leg", ROLE_SEGMENT, OWNER_GGML) \
    X("_ZN18ggml_cuda_pool_vmm", ROLE_SEGMENT, OWNER_GGML)
