/* NVTX reports to one library, named by NVTX_INJECTION64_PATH. Nsight overwrites that variable, so
 * we intercept the dlsym of the library's entry point instead, and forward every call to it. */
#include "interpose/nvtx_scopes.h"

#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/macros.h"
#include "base/options.h"
#include "interpose/cuda/driver/next.h"
#include "interpose/process/scopes.h"

enum { MAX_NAMES = 1 << 15, NAME_SLOTS = 2 * MAX_NAMES, WIDE_NAME_BYTES = 256 };

EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

static bool is_on;
static _Atomic NvtxInitializeInjectionNvtxFunc_t start_profiler;
static THREAD_LOCAL bool is_starting_profiler; /* which may look up another tool in the same way */

/* The profiler's handlers, or NULL. */
static struct {
    nvtxRangePushA_impl_fntype push_ascii;
    nvtxRangePushW_impl_fntype push_wide;
    nvtxRangePushEx_impl_fntype push;
    nvtxRangePop_impl_fntype pop;
    nvtxDomainRangePushEx_impl_fntype domain_push;
    nvtxDomainRangePop_impl_fntype domain_pop;
    nvtxDomainRegisterStringA_impl_fntype register_ascii;
} profiler;

/* The texts behind the handles of registered strings. Entries are only ever added. */
static struct registered_name {
    _Atomic(nvtxStringHandle_t) handle;
    const char *_Atomic text;
} names[NAME_SLOTS];
static _Atomic uint32_t name_count;

static THREAD_LOCAL uint64_t open_ranges; /* so an unmatched pop can't end a scope of mempool.h */

/* The handle's entry, or the empty one where it would go. */
static struct registered_name *entry_of(nvtxStringHandle_t handle)
{
    for (uint64_t i = hash_word(HASH_SEED, (uintptr_t)handle);; i++) {
        struct registered_name *entry = &names[i % NAME_SLOTS];
        if (!entry->handle || entry->handle == handle)
            return entry;
    }
}

static void remember_name(nvtxStringHandle_t handle, const char *text)
{
    for (struct registered_name *entry;
         name_count < MAX_NAMES && (entry = entry_of(handle))->handle != handle;) {
        nvtxStringHandle_t none = NULL;
        if (atomic_compare_exchange_strong(&entry->handle, &none, handle)) {
            entry->text = strdup(text);
            name_count++;
        }
    }
}

static nvtxStringHandle_t on_register_ascii(nvtxDomainHandle_t domain, const char *text)
{
    nvtxStringHandle_t handle = profiler.register_ascii ? profiler.register_ascii(domain, text)
                                : text ? (nvtxStringHandle_t)hash_text(HASH_SEED, text)
                                       : NULL;
    if (handle && text)
        remember_name(handle, text);
    return handle;
}

static void open_range(const char *name)
{
    open_ranges++;
    scope_push(name);
}

static void open_wide_range(const wchar_t *name)
{
    char text[WIDE_NAME_BYTES];
    open_range(name && snprintf(text, sizeof text, "%.*ls", WIDE_NAME_BYTES - 1, name) > 0 ? text
                                                                                           : NULL);
}

static void open_described_range(const nvtxEventAttributes_t *range)
{
    int32_t type = range ? range->messageType : NVTX_MESSAGE_UNKNOWN;
    if (type == NVTX_MESSAGE_TYPE_UNICODE)
        open_wide_range(range->message.unicode);
    else if (type == NVTX_MESSAGE_TYPE_REGISTERED)
        open_range(entry_of(range->message.registered)->text);
    else
        open_range(type == NVTX_MESSAGE_TYPE_ASCII ? range->message.ascii : NULL);
}

static void end_range(void)
{
    if (open_ranges > 0) {
        open_ranges--;
        scope_pop();
    }
}

#define FORWARD(handler, ...) \
    (profiler.handler ? profiler.handler(__VA_ARGS__) : NVTX_NO_PUSH_POP_TRACKING)

static int on_push_ascii(const char *name)
{
    open_range(name);
    return FORWARD(push_ascii, name);
}

static int on_push_wide(const wchar_t *name)
{
    open_wide_range(name);
    return FORWARD(push_wide, name);
}

static int on_push(const nvtxEventAttributes_t *range)
{
    open_described_range(range);
    return FORWARD(push, range);
}

static int on_pop(void)
{
    end_range();
    return FORWARD(pop);
}

static int on_domain_push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range)
{
    open_described_range(range);
    return FORWARD(domain_push, domain, range);
}

static int on_domain_pop(nvtxDomainHandle_t domain)
{
    end_range();
    return FORWARD(domain_pop, domain);
}

#define HANDLER(module, call, name)                                                           \
    {                                                                                         \
        NVTX_CB_MODULE_##module, NVTX_CBID_##module##_##call, (NvtxFunctionPointer)on_##name, \
            &profiler.name                                                                    \
    }
static const struct handler {
    NvtxCallbackModule module;
    unsigned call;
    NvtxFunctionPointer ours;
    void *theirs;
} handlers[] = {
    HANDLER(CORE, RangePushA, push_ascii),
    HANDLER(CORE, RangePushW, push_wide),
    HANDLER(CORE, RangePushEx, push),
    HANDLER(CORE, RangePop, pop),
    HANDLER(CORE2, DomainRangePushEx, domain_push),
    HANDLER(CORE2, DomainRangePop, domain_pop),
    HANDLER(CORE2, DomainRegisterStringA, register_ascii),
};

/* Where a copy of NVTX keeps its handler for a call; NULL if it is too old to have the call. */
static NvtxFunctionPointer *slot_of(NvtxGetExportTableFunc_t get_table,
                                    const struct handler *handler)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    if (!callbacks || !callbacks->GetModuleFunctionTable(handler->module, &table, &size))
        return NULL;
    return handler->call < size ? table[handler->call] : NULL;
}

/* Each library links its own copy of NVTX, and each copy calls this once. The shim's own copy goes
 * straight to the profiler. */
static int start_and_wrap_profiler(NvtxGetExportTableFunc_t get_table)
{
    NvtxFunctionPointer *slots[COUNT_OF(handlers)], stubs[COUNT_OF(handlers)];
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        slots[i] = slot_of(get_table, &handlers[i]);
        stubs[i] = slots[i] ? *slots[i] : NULL;
    }
    is_starting_profiler = true;
    int is_profiled = start_profiler(get_table);
    is_starting_profiler = false;
    if (get_table == NVTX_VERSIONED_IDENTIFIER(nvtxGetExportTable))
        return is_profiled;

    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (!slots[i])
            continue;
        if (is_profiled && *slots[i] != stubs[i])
            memcpy(handlers[i].theirs, slots[i], sizeof *slots[i]);
        *slots[i] = handlers[i].ours;
    }
    return 1;
}

bool nvtx_scopes_wants(const char *name)
{
    return is_on && !is_starting_profiler && strcmp(name, "InitializeInjectionNvtx2") == 0;
}

void *nvtx_scopes_lookup(void *handle, const char *name)
{
    void *found = lookup_next(handle, name);
    if (!found)
        return NULL;
    start_profiler = (NvtxInitializeInjectionNvtxFunc_t)found;
    return (void *)start_and_wrap_profiler;
}

/* NVTX calls dlsym only if a library is named, so the shim is also a profiler that does nothing. */
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    (void)get_table;
    return 0;
}

/* Before main, so that no other thread reads the environment. */
__attribute__((constructor)) static void start_if_enabled(void)
{
    Dl_info shim;
    struct options options;
    struct option_error error;
    is_on = getenv("MEMPOOL_NVTX_SCOPES") && options_from_environment(&options, &error) &&
            options.nvtx_scopes == SWITCH_ON && dladdr((void *)start_if_enabled, &shim);
    if (is_on)
        setenv("NVTX_INJECTION64_PATH", shim.dli_fname, false);
}
