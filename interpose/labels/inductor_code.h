/* Reads the Python that Inductor generates, to tell what each of its lines allocates. Inductor puts
 * a comment before each kernel, which names the graph's nodes and their operators:
 *
 *     buf3 = empty_strided_cuda((8192, 1024), (1024, 1), torch.bfloat16)
 *     # Topologically Sorted Source Nodes: [linear_2], Original ATen: [aten.addmm]
 *     extern_kernels.addmm(buf1, buf2, buf0, out=buf3)
 *
 * Keeps no state; any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct text_span {
    const char *start;
    size_t length;
};

/* The spans point into the code, and are empty for what it doesn't say. */
struct inductor_line {
    uint32_t number;
    struct text_span buffer;    /* "buf3" */
    struct text_span nodes;     /* "linear_2, h" */
    struct text_span operators; /* "aten.addmm, aten.gelu" */
    uint32_t output;            /* its place among what the code returns, from 1; or 0 */
    uint32_t order;             /* the number in the buffer's name; if returned, in that name */
    /* It is one of two matrix products in a row with the same first buffer, as the backward pass of
     * a linear layer has, and one of them or its cast is returned. Unless this one is returned,
     * `order` is then the lower of theirs. */
    bool is_in_pair;
};

struct inductor_code {
    struct inductor_line *lines; /* the caller frees them */
    size_t count;
    uint32_t output_count; /* those that are no buffer too */
};

/* The lines that make or write a buffer, in order. A buffer that is reused and then returned is
 * described by that last use, since that is what stays live. */
struct inductor_code inductor_read(const char *text);

/* Takes the first item of a list such as `nodes`. It is empty when none is left. */
struct text_span span_take_item(struct text_span *list);
