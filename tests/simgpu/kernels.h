/* Kernels for test programs. The real driver compiles this PTX and the simulated one knows the
 * names, so one C program runs on both. Sizes are in bytes, and multiples of 4. */
#pragma once

#include <cuda.h>
#include <stdint.h>

#define PTX_HEADER ".version 7.0\n.target sm_52\n.address_size 64\n"

/* Waits for `delay` ns, then runs `step` for each word, with its offset in %i. */
#define PTX_SLOW_LOOP(name, step)                                                              \
    ".visible .entry " name "(.param .u64 to, .param .u64 source, .param .u64 bytes,\n"        \
    "                         .param .u64 delay) {\n"                                          \
    "  .reg .u64 %to, %source, %bytes, %end, %now, %i, %at; .reg .u32 %word; .reg .pred %p;\n" \
    "  ld.param.u64 %to, [to]; ld.param.u64 %source, [source];\n"                              \
    "  ld.param.u64 %bytes, [bytes]; ld.param.u64 %end, [delay];\n"                            \
    "  mov.u64 %now, %globaltimer; add.u64 %end, %end, %now;\n"                                \
    "WAIT: mov.u64 %now, %globaltimer; setp.lt.u64 %p, %now, %end; @%p bra WAIT;\n"            \
    "  mov.u32 %word, %tid.x; mul.wide.u32 %i, %word, 4;\n"                                    \
    "NEXT: setp.ge.u64 %p, %i, %bytes; @%p bra DONE;\n" step                                   \
    "  add.u64 %at, %to, %i; st.global.u32 [%at], %word;\n"                                    \
    "  add.u64 %i, %i, 1024; bra NEXT;\n"                                                      \
    "DONE: ret;\n}\n"

#define PTX_FILL PTX_SLOW_LOOP("test_fill", "cvt.u32.u64 %word, %source;\n")
#define PTX_COPY \
    PTX_SLOW_LOOP("test_copy", "add.u64 %at, %source, %i; ld.global.u32 %word, [%at];\n")

/* Here `to` is a table of two addresses: where to copy to, and from. */
#define PTX_THROUGH                                                                       \
    PTX_SLOW_LOOP(                                                                        \
        "test_through",                                                                   \
        "ld.param.u64 %at, [to]; ld.global.u64 %to, [%at]; ld.global.u64 %at, [%at+8];\n" \
        "add.u64 %at, %at, %i; ld.global.u32 %word, [%at];\n")

#define PTX_SPIN                                                                             \
    ".visible .entry test_spin(.param .u64 flag) {\n"                                        \
    "  .reg .u64 %flag; .reg .u32 %word; .reg .pred %p; ld.param.u64 %flag, [flag];\n"       \
    "SPIN: ld.volatile.global.u32 %word, [%flag]; setp.eq.u32 %p, %word, 0; @%p bra SPIN;\n" \
    "  ret;\n}\n"

#define PTX_HUNGRY                                                                              \
    ".visible .entry test_hungry(.param .u64 index) {\n"                                        \
    "  .local .align 4 .b8 scratch[4096]; .reg .u64 %at, %i; .reg .u32 %word; .reg .pred %p;\n" \
    "  ld.param.u64 %i, [index]; mov.u64 %at, scratch; add.u64 %at, %at, %i;\n"                 \
    "  ld.local.u32 %word, [%at]; setp.ne.u64 %p, %i, 0; @%p st.global.u32 [%i], %word;\n"      \
    "  ret;\n}\n"

#define KERNELS_PTX PTX_HEADER PTX_FILL PTX_COPY PTX_THROUGH PTX_SPIN PTX_HUNGRY

enum { KERNEL_THREADS = 256 }; /* one block; the loop above steps by 4 times this */

/* They belong to the context that was current when they were loaded. */
struct kernels {
    CUmodule module;
    CUfunction fill, copy, through, spin, hungry;
};

static inline CUresult kernels_load(struct kernels *out)
{
    CUresult status = cuModuleLoadData(&out->module, KERNELS_PTX);
    status = status ? status : cuModuleGetFunction(&out->fill, out->module, "test_fill");
    status = status ? status : cuModuleGetFunction(&out->copy, out->module, "test_copy");
    status = status ? status : cuModuleGetFunction(&out->through, out->module, "test_through");
    status = status ? status : cuModuleGetFunction(&out->spin, out->module, "test_spin");
    return status ? status : cuModuleGetFunction(&out->hungry, out->module, "test_hungry");
}

static inline CUresult launch_with(CUfunction kernel, CUstream stream, uint64_t a, uint64_t b,
                                   uint64_t c, uint64_t d)
{
    void *parameters[] = {&a, &b, &c, &d};
    return cuLaunchKernel(kernel, 1, 1, 1, KERNEL_THREADS, 1, 1, 0, stream, parameters, NULL);
}

/* Waits for `delay_ns`, then writes `word` all over the range. */
static inline CUresult launch_fill(const struct kernels *kernels, CUstream stream, CUdeviceptr to,
                                   uint64_t size, uint32_t word, uint64_t delay_ns)
{
    return launch_with(kernels->fill, stream, to, word, size, delay_ns);
}

static inline CUresult launch_copy(const struct kernels *kernels, CUstream stream, CUdeviceptr to,
                                   CUdeviceptr from, uint64_t size, uint64_t delay_ns)
{
    return launch_with(kernels->copy, stream, to, from, size, delay_ns);
}

/* Copies to the first address in `table`, on the device, from the second. No parameter has them. */
static inline CUresult launch_through(const struct kernels *kernels, CUstream stream,
                                      CUdeviceptr table, uint64_t size, uint64_t delay_ns)
{
    return launch_with(kernels->through, stream, table, 0, size, delay_ns);
}

/* Runs until the word at `flag`, in pinned memory, is not zero. */
static inline CUresult launch_spin(const struct kernels *kernels, CUstream stream, const void *flag)
{
    return launch_with(kernels->spin, stream, (uintptr_t)flag, 0, 0, 0);
}

/* Writes to an address that nobody has, which ruins the context. */
static inline CUresult launch_fault(const struct kernels *kernels, CUstream stream)
{
    return launch_fill(kernels, stream, sizeof(uint64_t), sizeof(uint32_t), 0, 0);
}

/* Needs so much local memory that its first launch in a context takes more from the device. */
static inline CUresult launch_hungry(const struct kernels *kernels, CUstream stream)
{
    return launch_with(kernels->hungry, stream, 0, 0, 0, 0);
}
