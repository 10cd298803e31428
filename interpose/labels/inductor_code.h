/* Reads the Python that Inductor generates, to tell what each of its lines allocates. Inductor puts
 * a comment before each kernel, which names the graph's nodes and their operators:
 *
 *     buf3 = empty_strided_cuda((8192, 1024), (1024, 1), torch.bfloat16)
 *     # Topologically Sorted Source Nodes: [linear_2], Original ATen: [aten.addmm]
 *     extern_kernels.addmm(buf1, buf2, buf0, out=buf3)
 *
 * Keeps no state; any thread may call. */
#pragma once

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
};

/* The lines that make or write a buffer, in order. A buffer that is reused and then returned is
 * described by that last use, since that is what stays live. The caller frees the array. */
struct inductor_line *inductor_read(const char *code, size_t *count);

/* Takes the first item of a list such as `nodes`. It is empty when none is left. */
struct text_span span_take_item(struct text_span *list);
