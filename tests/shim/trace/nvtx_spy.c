/* An NVTX injection library that prints what it is given on stdout, one JSON object a line. */
#define NVTX_NO_IMPL
#include <inttypes.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCounters.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

static _Atomic uint64_t last_id;

EXPORT void (*nvtx_spy_before_sample)(void);

/* A handle, of a domain or a string, is a copy of the name. */
static nvtxDomainHandle_t create_domain(const char *name)
{
    return (nvtxDomainHandle_t)strdup(name);
}

static nvtxStringHandle_t register_string(nvtxDomainHandle_t domain, const char *text)
{
    (void)domain;
    return (nvtxStringHandle_t)strdup(text);
}

static uint64_t print_range(const char *call, nvtxDomainHandle_t domain,
                            const nvtxEventAttributes_t *range)
{
    uint64_t id = ++last_id;
    bool registered = range->messageType == NVTX_MESSAGE_TYPE_REGISTERED;
    printf("{\"call\":\"%s\",\"domain\":\"%s\",\"id\":%" PRIu64 ",\"name\":\"%s\",\"colour\":%u,"
           "\"payload\":%" PRIu64 ",\"category\":%u}\n",
           call, (const char *)domain, id,
           registered ? (const char *)range->message.registered : range->message.ascii,
           range->colorType == NVTX_COLOR_ARGB ? range->color : 0,
           range->payloadType == NVTX_PAYLOAD_TYPE_UNSIGNED_INT64 ? range->payload.ullValue : 0,
           range->category);
    return id;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range)
{
    print_range("push", domain, range);
    return 0;
}

static int pop(nvtxDomainHandle_t domain)
{
    printf("{\"call\":\"pop\",\"domain\":\"%s\"}\n", (const char *)domain);
    return 0;
}

static nvtxRangeId_t start(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range)
{
    return print_range("start", domain, range);
}

static void end(nvtxDomainHandle_t domain, nvtxRangeId_t id)
{
    printf("{\"call\":\"end\",\"domain\":\"%s\",\"id\":%" PRIu64 "}\n", (const char *)domain, id);
}

EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table)
{
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size))
        return 0;
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRegisterStringA] = (NvtxFunctionPointer)register_string;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    *table[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start;
    *table[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end;
    return 1;
}

static uint64_t register_counter(nvtxDomainHandle_t domain, const nvtxCounterAttr_t *counter)
{
    (void)domain;
    return (uintptr_t)strdup(counter->name);
}

static void sample(nvtxDomainHandle_t domain, uint64_t counter, int64_t value)
{
    if (nvtx_spy_before_sample)
        nvtx_spy_before_sample();
    printf("{\"call\":\"sample\",\"domain\":\"%s\",\"name\":\"%s\",\"value\":%" PRId64 "}\n",
           (const char *)domain, (const char *)counter, value);
}

EXPORT int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module)
{
    if (module->moduleId != NVTX_EXT_COUNTERS_MODULEID)
        return 0;
    intptr_t *slots = module->segments[0].functionSlots;
    slots[NVTX3EXT_CBID_nvtxCounterRegister] = (intptr_t)register_counter;
    slots[NVTX3EXT_CBID_nvtxCounterSampleInt64] = (intptr_t)sample;
    return 1;
}
