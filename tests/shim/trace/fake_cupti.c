/* Enough of CUPTI for the audit, fed by the simulated driver. Like the real one it hands a buffer
 * back only when that is full or flushed, and is gone once its destructor has run.
 *
 * FAKE_CUPTI=taken: another tool has subscribed. FAKE_CUPTI=stray: each allocation of STRAY_BYTES
 * comes with a second one that went past the shim. */
#pragma GCC visibility push(default)
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#pragma GCC visibility pop

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simgpu/simgpu.h"

enum { STRAY_BYTES = 12800, STRAY_ADDRESS = 0x5000 };

typedef CUpti_ActivityMemory3 record_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc request_buffer;
static CUpti_BuffersCallbackCompleteFunc return_buffer;
static uint8_t *buffer;
static size_t buffer_size, used;
static _Atomic bool destroyed;

static bool is_mode(const char *mode)
{
    const char *set = getenv("FAKE_CUPTI");
    return set && strcmp(set, mode) == 0;
}

static void flush(void)
{
    if (buffer)
        return_buffer(NULL, 0, buffer, buffer_size, used);
    buffer = NULL;
    used = 0;
}

static void add(record_t record)
{
    pthread_mutex_lock(&lock);
    if (used + sizeof record > buffer_size)
        flush();
    if (!buffer)
        request_buffer(&buffer, &buffer_size, &(size_t){0});
    memcpy(buffer + used, &record, sizeof record);
    used += sizeof record;
    pthread_mutex_unlock(&lock);
}

static void on_allocation(CUmemorytype type, uint64_t addr, uint64_t size)
{
    record_t record = {
        .kind = CUPTI_ACTIVITY_KIND_MEMORY2,
        .memoryOperationType = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION,
        .memoryKind = type == CU_MEMORYTYPE_HOST      ? CUPTI_ACTIVITY_MEMORY_KIND_PINNED
                      : type == CU_MEMORYTYPE_UNIFIED ? CUPTI_ACTIVITY_MEMORY_KIND_MANAGED
                                                      : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
        .address = addr,
        .bytes = size,
    };
    add(record);
    if (size == STRAY_BYTES && is_mode("stray")) {
        record.address = STRAY_ADDRESS;
        add(record);
    }
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                           void *user)
{
    (void)callback, (void)user;
    *subscriber = NULL;
    return is_mode("taken") ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete)
{
    request_buffer = request;
    return_buffer = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    if (kind != CUPTI_ACTIVITY_KIND_MEMORY2 || !request_buffer)
        return CUPTI_ERROR_INVALID_KIND;
    simgpu_watch_allocations(on_allocation);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
    (void)flag;
    if (destroyed)
        abort();
    pthread_mutex_lock(&lock);
    flush();
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t size, CUpti_Activity **record)
{
    uint8_t *following = *record ? (uint8_t *)*record + sizeof(record_t) : records;
    *record = (CUpti_Activity *)following;
    return following < records + size ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text)
{
    (void)result;
    *text = "CUPTI_ERROR_UNKNOWN";
    return CUPTI_SUCCESS;
}

__attribute__((destructor)) static void destroy(void)
{
    destroyed = true;
}
