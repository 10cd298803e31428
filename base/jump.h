/* Tail-call trampolines, for a hook that must leave no stack frame (dlsym looks at its caller), or
 * that returns a C++ object. */
#pragma once

/* The body, in assembly, of a function that passes its first six integer arguments to `chooser`,
 * and then jumps to the function that it returns, with the arguments and the stack as they came. */
#if defined(__x86_64__)
#define JUMP_VIA(chooser)                                          \
    ".cfi_startproc\n endbr64\n"                                   \
    "sub $56, %rsp\n .cfi_adjust_cfa_offset 56\n"                  \
    "mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n mov %rdx, 16(%rsp)\n"  \
    "mov %rcx, 24(%rsp)\n mov %r8, 32(%rsp)\n mov %r9, 40(%rsp)\n" \
    "call " #chooser "\n"                                          \
    "mov (%rsp), %rdi\n mov 8(%rsp), %rsi\n mov 16(%rsp), %rdx\n"  \
    "mov 24(%rsp), %rcx\n mov 32(%rsp), %r8\n mov 40(%rsp), %r9\n" \
    "add $56, %rsp\n .cfi_adjust_cfa_offset -56\n"                 \
    "jmp *%rax\n .cfi_endproc\n"

/* Goes before the chooser's parameters if the hook returns a C++ object. */
#define RESULT_ADDRESS __attribute__((unused)) void *result,
#else
#define JUMP_VIA(chooser)                                                                     \
    ".cfi_startproc\n hint 34\n" /* bti c */                                                  \
    "stp x29, x30, [sp, -80]!\n .cfi_adjust_cfa_offset 80\n"                                  \
    ".cfi_rel_offset x29, 0\n .cfi_rel_offset x30, 8\n"                                       \
    "stp x0, x1, [sp, 16]\n stp x2, x3, [sp, 32]\n stp x4, x5, [sp, 48]\n str x8, [sp, 64]\n" \
    "bl " #chooser "\n mov x16, x0\n"                                                         \
    "ldp x0, x1, [sp, 16]\n ldp x2, x3, [sp, 32]\n ldp x4, x5, [sp, 48]\n ldr x8, [sp, 64]\n" \
    "ldp x29, x30, [sp], 80\n .cfi_adjust_cfa_offset -80\n"                                   \
    ".cfi_restore x29\n .cfi_restore x30\n"                                                   \
    "br x16\n .cfi_endproc\n"

#define RESULT_ADDRESS /* it has a register of its own, x8 */
#endif
