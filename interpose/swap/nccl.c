#include "interpose/swap/nccl.h"

#include <stdlib.h>
#include <string.h>

#include "base/cancel.h"
#include "base/jump.h"
#include "interpose/cuda/driver/next.h"
#include "interpose/patch/bindings.h"
#include "interpose/process/lock.h"
#include "interpose/process/sharing.h"
#include "interpose/stacks/roles.h"
#include "interpose/swap/nccl_calls.h"
#include "trace/catalog.h"
#include "trace/record/notice.h"

#define CALL_INDEX(name) INDEX_##name,
enum { NCCL_BUFFER_CALLS(CALL_INDEX) BUFFER_CALLS, NO_BUFFER, UNKNOWN_CALL };
enum { MAX_SLOTS = 8 * BUFFER_CALLS }; /* PyTorch has one caller of each */

static nccl_observer *_Atomic on_call;
static void *_Atomic theirs[BUFFER_CALLS];
static atomic_bool is_watched, is_unseen, was_looked_up;
static _Atomic uint64_t checked_loads, checked_version;
static atomic_uint lookups;

/* A trampoline needs no prototype, and leaves the stack as attribution expects it. */
/* clang-format off */
#define DEFINE_HOOK(name)                                                                          \
    __asm__(".pushsection .text\n .balign 16\n .type hook_" #name ", %function\n"                  \
            "hook_" #name ":\n" JUMP_VIA(choose_##name)                                            \
            ".size hook_" #name ", . - hook_" #name "\n .popsection\n");                           \
    __attribute__((visibility("hidden"))) void hook_##name(void);                                  \
    __attribute__((used)) void *choose_##name(uint64_t first, uint64_t second)                     \
    {                                                                                              \
        on_call(first, second);                                                                    \
        return theirs[INDEX_##name];                                                               \
    }
/* clang-format on */
NCCL_BUFFER_CALLS(DEFINE_HOOK)

#define HOOK_OF(name) (void *)hook_##name,
#define NAME_OF(name) #name,
static void *const hooks[] = {NCCL_BUFFER_CALLS(HOOK_OF)};
static const char *const names[] = {NCCL_BUFFER_CALLS(NAME_OF) NCCL_OTHER_CALLS(NAME_OF)};

/* Each function is also exported as pncclX, for profilers. What NCCL looks up in its plugins has an
 * underscore, as in ncclNetPlugin_v10. */
static unsigned call_named(const char *symbol)
{
    const char *name = symbol + (symbol[0] == 'p');
    if (strncmp(name, "nccl", strlen("nccl")) != 0 || strchr(name, '_'))
        return NO_BUFFER;
    for (unsigned call = 0; call < COUNT_OF(names); call++)
        if (strcmp(name, names[call]) == 0)
            return call >= BUFFER_CALLS ? NO_BUFFER : name == symbol ? call : UNKNOWN_CALL;
    return UNKNOWN_CALL;
}

static void give_up(const char *who, const char *does, const char *what)
{
    is_unseen = true;
    notice(NOTICE_NCCL_UNSEEN,
           "memory is swapped only on demand, which is slower, since NCCL's buffers can't all be "
           "seen: %s %s %s",
           *who ? who : "the program", does, what);
}

struct slots {
    struct binding items[MAX_SLOTS]; /* each owns its path */
    size_t count, room;
};

/* auditwheel appends a hash to the name. */
static bool is_nccl_itself(const char *file)
{
    return strncmp(file, "libnccl.", strlen("libnccl.")) == 0 ||
           strncmp(file, "libnccl-", strlen("libnccl-")) == 0;
}

/* Adds a call that has to be redirected to the slots, or gives up. */
static void check_binding(const struct binding *binding, void *data)
{
    struct slots *slots = data;
    const char *file = basename(binding->file.path);
    unsigned call = call_named(binding->symbol);
    if (call == NO_BUFFER || (binding->is_own && is_nccl_itself(file)))
        return;
    if (binding->is_own) {
        give_up(file, "has its own", binding->symbol);
    } else if (call == UNKNOWN_CALL) {
        give_up(file, "uses the unknown function", binding->symbol);
    } else if (!binding->is_call) {
        give_up(file, "takes the address of", binding->symbol);
    } else if (binding_target(binding) != hooks[call]) {
        struct binding kept = *binding;
        kept.symbol = names[call];
        kept.file.path = slots->count < slots->room ? strdup(binding->file.path) : NULL;
        if (kept.file.path)
            slots->items[slots->count++] = kept;
        else
            give_up(file, "may already have called", binding->symbol);
    }
}

/* Under the shim's lock. All callers must have the same NCCL, since they share a hook. */
static bool redirect(const struct binding *binding, void *function)
{
    unsigned call = call_named(binding->symbol);
    if (!function || (theirs[call] && theirs[call] != function))
        return false;
    theirs[call] = function;
    return binding_redirect(binding, hooks[call]);
}

/* Threads that start communicators together all get here. The first to take the lock redirects. */
void nccl_watch(nccl_observer *observer)
{
    if (is_watched)
        return;
    HOLD_CANCELLATION();
    on_call = observer;
    struct slots slots = {.room = MAX_SLOTS};
    void *functions[MAX_SLOTS] = {0};
    bindings_visit("nccl", check_binding, &slots);
    for (size_t i = 0; i < slots.count; i++)
        functions[i] = binding_resolve(&slots.items[i]);
    shim_lock();
    size_t done = is_watched || is_unseen ? slots.count : 0;
    while (done < slots.count && redirect(&slots.items[done], functions[done]))
        done++;
    bool has_no_caller = !is_watched && slots.count == 0;
    is_unseen |= has_no_caller || done < slots.count;
    is_watched = true;
    shim_unlock();
    if (done < slots.count)
        give_up(basename(slots.items[done].file.path), "may have another",
                slots.items[done].symbol);
    else if (has_no_caller)
        give_up("no library", "links to", "its collectives dynamically");
    for (size_t i = 0; i < slots.count; i++)
        free(slots.items[i].file.path);
}

BEFORE_SANITIZERS void nccl_note_lookup(const char *symbol)
{
    lookups++;
    const char *name = symbol ? symbol + (symbol[0] == 'p') : "";
    if (name[0] == 'n' && name[1] == 'c' && call_named(symbol) != NO_BUFFER)
        was_looked_up = true;
}

/* A caller that was loaded after nccl_watch may have run already, so it isn't redirected. */
void nccl_poll(void)
{
    if (!is_watched || is_unseen)
        return;
    if (was_looked_up)
        give_up("", "gets NCCL's functions from", "dlsym");
    if (roles_found_static_nccl)
        give_up("NCCL", "is linked", "statically");
    /* The loader's lock is taken only if a library may be new. One that took the place of another
     * leaves their number the same, but shows by the look-up of its entry point. */
    uint64_t libraries = sharing_library_count(), version = (uint64_t)lookups << 32 | libraries;
    if (libraries != 0 && version == checked_version)
        return;
    uint64_t loads = libraries_load_count();
    if (loads != checked_loads)
        bindings_visit("nccl", check_binding, &(struct slots){.room = 0});
    checked_loads = loads;
    checked_version = version;
}

bool nccl_is_unseen(void)
{
    return is_unseen;
}
