#include "interpose/lookup.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "interpose/driver.h"
#include "interpose/hooks.h"
#include "interpose/nvtx_scopes.h"

/* A sanitizer's runtime calls dlsym before it can run instrumented code. */
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *dlsym_function(void *handle, const char *name);

/* dlsym finds its caller by its return address, which decides what RTLD_NEXT and RTLD_DEFAULT mean.
 * So ours only chooses a function, and jumps to it with the stack as it found it. */
#if defined(__x86_64__)
#define FIRST_DLSYM_VERSION "GLIBC_2.2.5"
#define DLSYM_BODY                                 \
    "endbr64\n"                                    \
    "sub $24, %rsp\n .cfi_adjust_cfa_offset 24\n"  \
    "mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n"       \
    "call lookup_choose\n"                         \
    "mov (%rsp), %rdi\n mov 8(%rsp), %rsi\n"       \
    "add $24, %rsp\n .cfi_adjust_cfa_offset -24\n" \
    "jmp *%rax\n"
#elif defined(__aarch64__)
#define FIRST_DLSYM_VERSION "GLIBC_2.17"
#define DLSYM_BODY                                           \
    "hint 34\n" /* bti c */                                  \
    "stp x29, x30, [sp, -32]!\n .cfi_adjust_cfa_offset 32\n" \
    ".cfi_rel_offset x29, 0\n .cfi_rel_offset x30, 8\n"      \
    "stp x0, x1, [sp, 16]\n"                                 \
    "bl lookup_choose\n mov x16, x0\n"                       \
    "ldp x0, x1, [sp, 16]\n"                                 \
    "ldp x29, x30, [sp], 32\n .cfi_adjust_cfa_offset -32\n"  \
    ".cfi_restore x29\n .cfi_restore x30\n"                  \
    "br x16\n"
#else
#error "mempool runs on x86-64 and AArch64"
#endif

/* It has libc's versions: an earlier preload that wraps dlsym finds the next one by version, and
 * would otherwise pass over ours. */
__asm__(".pushsection .text\n .balign 16\n .globl new_dlsym, first_dlsym\n"
        ".type new_dlsym, %function\n .type first_dlsym, %function\n"
        "new_dlsym:\nfirst_dlsym:\n .cfi_startproc\n" DLSYM_BODY ".cfi_endproc\n"
        ".size new_dlsym, . - new_dlsym\n .popsection\n"
        ".symver new_dlsym, dlsym@@GLIBC_2.34\n"
        ".symver first_dlsym, dlsym@" FIRST_DLSYM_VERSION "\n");

/* Set while a later preload's dlsym runs for us. If that finds "the real dlsym" in a way that leads
 * to ours, its call must go on to libc, or the two would call each other for ever. */
static THREAD_LOCAL bool in_later_dlsym;

BEFORE_SANITIZERS static dlsym_function *libc_dlsym(void)
{
    static dlsym_function *known;
    dlsym_function *found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!found) {
        found = dlvsym(RTLD_NEXT, "dlsym", FIRST_DLSYM_VERSION);
        __atomic_store_n(&known, found, __ATOMIC_RELAXED);
    }
    return found;
}

/* A later preload's, or else libc's. */
BEFORE_SANITIZERS static dlsym_function *later_dlsym(void)
{
    static dlsym_function *known;
    dlsym_function *found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!found) {
        found = libc_dlsym()(RTLD_NEXT, "dlsym");
        __atomic_store_n(&known, found, __ATOMIC_RELAXED);
    }
    return found;
}

BEFORE_SANITIZERS static void *through_later_dlsym(void *library, const char *name)
{
    in_later_dlsym = true;
    void *found = later_dlsym()(library, name);
    in_later_dlsym = false;
    return found;
}

/* RTLD_DEFAULT and RTLD_NEXT depend on the caller, and only a jump to libc keeps that. */
BEFORE_SANITIZERS static dlsym_function *next_dlsym(const void *handle)
{
    bool direct = handle == RTLD_DEFAULT || handle == RTLD_NEXT || in_later_dlsym ||
                  later_dlsym() == libc_dlsym();
    return direct ? libc_dlsym() : through_later_dlsym;
}

void *lookup_next(void *handle, const char *name)
{
    /* No tail call: we must be the caller. */
    void *volatile found = next_dlsym(handle)(handle, name);
    return found;
}

void *lookup_unwrapped(void *library, const char *name)
{
    return libc_dlsym()(library, name);
}

static void *lookup_wrapper(void *handle, const char *name)
{
    return hook_for_function(lookup_next(handle, name));
}

/* We export every hooked call, but one that the driver lacks must stay undefined. */
static void *lookup_past_us(void *handle, const char *name)
{
    (void)handle;
    return lookup_next(RTLD_NEXT, name);
}

/* The program's own handle leads to our exports too. */
static void *lookup_any_but_ours(void *handle, const char *name)
{
    void *found = lookup_next(handle, name);
    return found == hook_named(name)->wrapper ? lookup_past_us(handle, name) : found;
}

BEFORE_SANITIZERS __attribute__((used)) dlsym_function *lookup_choose(void *handle,
                                                                      const char *name)
{
    bool is_library = handle != RTLD_DEFAULT && handle != RTLD_NEXT;
    if (is_library && name && name[0] == 'I' && nvtx_scopes_wants(name))
        return nvtx_scopes_lookup;
    const struct hook *hook = name && name[0] == 'c' && name[1] == 'u' ? hook_named(name) : NULL;
    if (!hook || in_later_dlsym)
        return next_dlsym(handle);
    bool driver_has_it = driver_find(false) && *hook->real;
    if (handle == RTLD_DEFAULT)
        return driver_has_it ? next_dlsym(handle) : lookup_past_us;
    if (handle == RTLD_NEXT)
        return next_dlsym(handle);
    return driver_has_it ? lookup_wrapper : lookup_any_but_ours;
}
