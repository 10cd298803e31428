/* Classifies code by its library's file name or its symbol, so that attribution.h can tell from a
 * stack who allocates. The caller owns each role_map, and holds the stacks lock (sites.h). */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "interpose/stacks/image.h"

enum role_kind {
    ROLE_PROGRAM,
    ROLE_SHIM,      /* ours: left out of stacks */
    ROLE_FORWARDER, /* passes a request on: the CUDA runtime, libc, a profiler */
    ROLE_HELPER,    /* cuSOLVER and the like, whose memory counts as their caller's */
    ROLE_LIBRARY,   /* cuDNN, NCCL and the like, which own what they and their callees allocate */
    ROLE_FRAMEWORK, /* a framework's other code, which calls the driver only for a cache */
    ROLE_CACHE,     /* a framework's caching allocator */
    ROLE_SEGMENT,   /* the part of one that adds segments, perhaps through other code */
    ROLE_UNCACHED,  /* a framework's allocator that doesn't cache */
    ROLE_MAYBE_CACHED,    /* cupy.cuda.Memory: its callers tell, also past Python frames */
    ROLE_OPERATOR,        /* a PyTorch operator whose uint8 tensors are a library's workspace */
    ROLE_WORKSPACE,       /* takes a library's workspace straight from PyTorch's allocator */
    ROLE_BACKWARD,        /* autograd's engine, or one of its nodes */
    ROLE_AUTOGRAD_THREAD, /* the outermost frame of one of autograd's threads */
    ROLE_PYTHON,
};

/* A node is a native function that gets a frame in the Python stack: these, then autograd's. */
enum { NODE_AUTOCAST = 1, NODE_CUDNN_SEARCH, FIRST_AUTOGRAD_NODE };

struct role {
    uint8_t kind;  /* enum role_kind */
    uint8_t owner; /* enum owner */
    uint16_t node; /* for role_node_name; 0 if none */
};

struct role_range;

/* The roles within one image. */
struct role_map {
    struct role usual;         /* of code in no range */
    struct role_range *ranges; /* the owner frees them */
    size_t count;
};

/* Whether an image has had NCCL linked into it. Needs no lock. */
extern atomic_bool roles_found_static_nccl;

/* May read the image's file. */
struct role_map role_map_of(const struct image *image);
struct role role_at(const struct role_map *map, uintptr_t pc);
const char *role_node_name(uint16_t node); /* "MulBackward0" */

/* From now on, also reads libtorch_cpu's full symbol table, which only host tracing needs. Needs no
 * lock. */
void roles_expect_host_calls(void);
