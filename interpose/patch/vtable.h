/* Overrides virtual methods of one C++ object. Methods are found by name in the library's symbol
 * table, so no slot is known by its number. One thread at a time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* `name` is mangled, and `slot` is the method's place in the copy. */
typedef void vtable_visitor(const char *name, void **slot, void *context);

/* A writable copy of the object's vtable, for the caller to install or free; NULL if there is no
 * memory. Visits each method in it that the library containing `code` has a symbol for. */
void **vtable_copy(void *object, const void *code, vtable_visitor *visit, void *context);

/* The object keeps the copy for good. */
void vtable_install(void *object, void **copy);

/* A method that returns a class in memory gets a pointer to fill: as its first argument on x86-64,
 * and in x8 on AArch64. VTABLE_LARGE_RESULT begins the definition of one that takes a word, with
 * the parameters (result, self, word); it returns `result`. The function calls one. */
#if defined(__aarch64__)
#define VTABLE_LARGE_RESULT(name, ...)                                                  \
    __attribute__((visibility("hidden"))) void name(void) __asm__("vtable_" #name);     \
    __asm__(".pushsection .text\n .balign 4\n vtable_" #name ":\n hint 34\n"            \
            "mov x2, x1\n mov x1, x0\n mov x0, x8\n b " #name "_body\n .popsection\n"); \
    __attribute__((visibility("hidden"), used)) void *name##_body(__VA_ARGS__)

void *vtable_call_for_large_result(void *result, void *self, intptr_t word, void *method);
__asm__(".pushsection .text\n .balign 4\n .weak vtable_call_for_large_result\n"
        ".hidden vtable_call_for_large_result\n vtable_call_for_large_result:\n"
        "mov x8, x0\n mov x0, x1\n mov x1, x2\n mov x16, x3\n br x16\n .popsection\n");
#else
#define VTABLE_LARGE_RESULT(name, ...) static void *name(__VA_ARGS__)

static inline void *vtable_call_for_large_result(void *result, void *self, intptr_t word,
                                                 void *method)
{
    return ((void *(*)(void *, void *, intptr_t))method)(result, self, word);
}
#endif
