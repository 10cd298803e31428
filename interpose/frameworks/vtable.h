/* Gives one C++ object some methods of ours. They are found by their names in the library's symbol
 * table, so no slot is known by its number. Call before other threads use the object. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct vtable_row {
    const char *name; /* mangled */
    void *ours;
    void **theirs; /* receives the method that was there */
};

/* `code` is any function of the library that has the methods. False, with the object unchanged,
 * unless every row is a virtual method of it. */
bool vtable_replace(void *object, const void *code, const struct vtable_row *rows, size_t count);

/* A method that returns a class of unknown size gets a pointer to fill. VTABLE_LARGE_RESULT begins
 * one that takes a word, with the parameters (result, self, word); it returns `result`. */
void *vtable_call_for_large_result(void *result, void *self, intptr_t word, void *method);

#if defined(__aarch64__) /* there the pointer comes in x8 */
#define VTABLE_LARGE_RESULT(name, ...)                                                  \
    __attribute__((visibility("hidden"))) void name(void) __asm__("vtable_" #name);     \
    __asm__(".pushsection .text\n .balign 4\n vtable_" #name ":\n hint 34\n"            \
            "mov x2, x1\n mov x1, x0\n mov x0, x8\n b " #name "_body\n .popsection\n"); \
    __attribute__((visibility("hidden"), used)) void *name##_body(__VA_ARGS__)
#else
#define VTABLE_LARGE_RESULT(name, ...) static void *name(__VA_ARGS__)
#endif
