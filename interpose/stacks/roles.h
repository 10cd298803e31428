/* What a piece of code is to us, known by the name of its library or its symbol. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "interpose/stacks/image.h"

enum role_kind {
    ROLE_PROGRAM,
    ROLE_SHIM,      /* ours: left out of stacks */
    ROLE_CONDUIT,   /* passes a request on: the CUDA runtime, libc, a profiler */
    ROLE_HELPER,    /* a library that is no owner: its memory counts as its caller's */
    ROLE_LIBRARY,   /* owns what is asked for beneath it */
    ROLE_FRAMEWORK, /* the body of a framework, which asks the driver only to fill a cache */
    ROLE_CACHE,     /* a framework's caching allocator */
    ROLE_SEGMENT,   /* the part of it that adds segments, perhaps through a pluggable allocator */
    ROLE_UNCACHED,  /* a framework's allocator that keeps nothing */
    ROLE_EITHER,    /* one of those two, as its callers tell, through Python's frames too */
    ROLE_OPERATOR,  /* the tensors of plain bytes made beneath it are for a library */
    ROLE_WORKSPACE, /* what it takes straight from PyTorch's allocator is for a library */
    ROLE_BACKWARD,  /* autograd's engine, or one of its nodes */
    ROLE_WORKER,    /* the root of one of autograd's threads */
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
    struct role usual;
    struct role_range *ranges; /* the owner frees them */
    size_t count;
};

/* May read the image's file. Call these three with the sites lock held. */
struct role_map role_map_of(const struct image *image);
struct role role_at(const struct role_map *map, uintptr_t pc);
const char *role_node_name(uint16_t node); /* "MulBackward0" */

/* From now on, also reads the many symbols that tell only who owns host memory. */
void roles_expect_host_calls(void);
