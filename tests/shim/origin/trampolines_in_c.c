/* The shim's two ways to stand in, from C, for a C++ function that returns a class in memory. */
#include "base/jump.h"
#include "interpose/patch/vtable.h"

void *real_function, *real_method, *override_in_c;
int64_t seen;

/* clang-format off */
__asm__(".pushsection .text\n .balign 16\n .globl hooked\n .type hooked, %function\n hooked:\n"
        JUMP_VIA(choose) ".popsection\n");
/* clang-format on */

__attribute__((used)) void *choose(RESULT_ADDRESS int64_t first)
{
    seen = first;
    return real_function;
}

VTABLE_LARGE_RESULT(override, void *result, void *self, intptr_t word)
{
    return vtable_call_for_large_result(result, self, word + 1, real_method);
}

__attribute__((constructor)) static void publish(void)
{
    override_in_c = (void *) override;
}
