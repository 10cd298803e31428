#include "trace/record/profiler/nvtx.h"

#include <errno.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCounters.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/addr_map.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/units.h"
#include "trace/format/format.h"
#include "trace/ledger/ledger.h"

/* Smaller blocks get no range: they are many, hold few bytes, and would hide the rest. */
#define LARGE_BLOCK_BYTES MIB

#define ABANDON_POLL_NS (20 * NS_PER_MS)

enum nvtx_category { CATEGORY_CALL = 1, CATEGORY_BLOCK, CATEGORY_TENSOR };

enum { LETTERS = 26 };

/* RGB, from a to z. The calls' letters (a f g t w) and the owners' (b c d f j n o p t) are far
 * apart in hue within each group. */
static const uint32_t letter_colours[LETTERS] = {
    0x2ca02c, 0x1f77b4, 0x17becf, 0xd62728, 0xc49c94, 0x9467bd, 0xe6b800, 0x98df8a, 0xaec7e8,
    0xe377c2, 0x637939, 0xffbb78, 0x393b79, 0x76b900, 0x8c564b, 0x5f9ea0, 0xde9ed6, 0xad494a,
    0x6b6ecf, 0xff7f0e, 0x9edae5, 0x7b4173, 0x7f7f7f, 0xbd9e39, 0xdbdb8d, 0x006d5b,
};

static const char *const call_names[NVTX_CALLS] = {
    [NVTX_ALLOC] = "alloc",     [NVTX_FREE] = "free",   [NVTX_GROW] = "grow",
    [NVTX_TRIM] = "trim",       [NVTX_WAIT] = "wait",   [NVTX_OUT] = "out to host",
    [NVTX_IN] = "in from host", [NVTX_REMAP] = "remap",
};

bool nvtx_is_on;
static nvtxDomainHandle_t domain;
static nvtxStringHandle_t call_strings[NVTX_CALLS];

/* NVTX timestamps each call as it is made, so this needs a synchronous ledger of its own. */
static pthread_mutex_t lock; /* last in the lock order, except for the profiler's own */
static struct ledger *ledger;
static struct addr_map ranges; /* of nvtxRangeId_t, by key_of a block */
static struct addr_map counters;

static THREAD_LOCAL volatile bool is_inside; /* so a further call is a signal handler's */
static atomic_bool is_abandoned;

/* If true, `leave` must follow. */
static bool enter(int *saved_errno)
{
    if (is_inside || is_abandoned)
        return false;
    *saved_errno = errno;
    return is_inside = true;
}

static void leave(int saved_errno)
{
    is_inside = false;
    errno = saved_errno;
}

void nvtx_abandon(void)
{
    if (is_inside)
        is_abandoned = true;
}

/* False once its holder has abandoned it. */
static bool take_lock(void)
{
    for (int error = pthread_mutex_trylock(&lock); error;) {
        if (is_abandoned)
            return false;
        uint64_t soon_ns = clock_read_ns(CLOCK_REALTIME) + ABANDON_POLL_NS;
        error = pthread_mutex_timedlock(
            &lock, &(struct timespec){(time_t)(soon_ns / NS_PER_S), (long)(soon_ns % NS_PER_S)});
    }
    return true;
}

static uint32_t colour_of(const char *name)
{
    unsigned first = (unsigned char)name[0] | ('a' ^ 'A');
    unsigned index = first >= 'a' && first <= 'z' ? first - 'a' : first % LETTERS;
    return 0xff000000 | letter_colours[index];
}

static nvtxEventAttributes_t attributes_of(const char *name, enum nvtx_category category,
                                           uint64_t size)
{
    return (nvtxEventAttributes_t){
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .category = category,
        .colorType = NVTX_COLOR_ARGB,
        .color = colour_of(name),
        .payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64,
        .payload.ullValue = size,
        .messageType = NVTX_MESSAGE_TYPE_ASCII,
        .message.ascii = name,
    };
}

void nvtx_push(enum nvtx_call call, uint64_t size)
{
    int saved;
    if (!enter(&saved))
        return;
    nvtxEventAttributes_t attributes = attributes_of(call_names[call], CATEGORY_CALL, size);
    if (call_strings[call]) {
        attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
        attributes.message.registered = call_strings[call];
    }
    nvtxDomainRangePushEx(domain, &attributes);
    leave(saved);
}

void nvtx_pop(void)
{
    int saved;
    if (!enter(&saved))
        return;
    nvtxDomainRangePop(domain);
    leave(saved);
}

static uint64_t key_of(const struct account *account, enum level level, uint32_t serial)
{
    return ((uint64_t)account->index * LEVELS + level) << 32 | serial;
}

static void emit_lifetime_range(const struct event *event, const struct change *change)
{
    uint64_t key = key_of(change->account, change->level, change->block.serial);
    nvtxRangeId_t *range =
        change->sign > 0 ? addr_map_put(&ranges, key) : addr_map_get(&ranges, key);
    if (!range)
        return;
    if (change->sign < 0) {
        nvtxDomainRangeEnd(domain, *range);
        addr_map_remove(&ranges, range);
        return;
    }
    const char *scope = catalog_scope(&process_catalog, event->scope)->name;
    nvtxEventAttributes_t attributes = attributes_of(
        *scope ? scope : owner_words[event->owner],
        change->level == LEVEL_TENSOR ? CATEGORY_TENSOR : CATEGORY_BLOCK, event->size);
    *range = nvtxDomainRangeStartEx(domain, &attributes);
}

static uint64_t register_counter(const char *name)
{
    nvtxCounterAttr_t attributes = {
        .structSize = sizeof attributes,
        .schemaId = NVTX_PAYLOAD_ENTRY_TYPE_INT64,
        .name = name,
        .scopeId = NVTX_SCOPE_CURRENT_SW_PROCESS,
    };
    return nvtxCounterRegister(domain, &attributes);
}

static void sample_counter(const struct account *account, enum level level)
{
    uint64_t key = key_of(account, level, 0), *id = addr_map_get(&counters, key);
    if (!id && (id = addr_map_put(&counters, key))) {
        char device[16] = "", name[64];
        if (account->device != NO_DEVICE)
            snprintf(device, sizeof device, " %d", account->device);
        snprintf(name, sizeof name, "%s%s %s bytes", memory_words[account->memory], device,
                 level_words[level]);
        *id = register_counter(name);
    }
    if (id)
        nvtxCounterSampleInt64(domain, *id, (int64_t)account->bytes[level]);
}

/* NVTX's counter extension calls dlopen on first use. Do that now: under the shim's lock it could
 * deadlock with a library's constructor that is waiting for that lock. */
static void load_counters(void)
{
    NVTX_EXT_COUNTERS_VERSIONED_ID(nvtxExtCountersInitOnce)();
}

static void emit_change(const struct event *event)
{
    struct change change;
    if (ledger_apply(ledger, event, &change) != LEDGER_OK)
        return;
    bool is_held = event->kind == EVENT_ACQUIRE || event->kind == EVENT_RELEASE;
    if (!is_held && change.sign && change.block.size >= LARGE_BLOCK_BYTES)
        emit_lifetime_range(event, &change);
    sample_counter(change.account, is_held ? LEVEL_HELD : change.level);
}

void nvtx_observe(const struct event *event)
{
    int saved;
    /* Host events come from inside malloc, whose caller may be the profiler itself. */
    if (event->memory == MEMORY_HOST || event->kind > EVENT_TENSOR_FREE || !enter(&saved))
        return;
    if (take_lock()) {
        emit_change(event);
        pthread_mutex_unlock(&lock);
    }
    leave(saved);
}

static bool attach(void)
{
    domain = nvtxDomainCreateA("mempool");
    if (!domain || !(ledger = ledger_create()))
        return false;
    pthread_mutex_init(&lock, NULL);
    ranges = ADDR_MAP_OF(nvtxRangeId_t);
    counters = ADDR_MAP_OF(uint64_t);
    load_counters();
    nvtxDomainNameCategoryA(domain, CATEGORY_CALL, "calls");
    nvtxDomainNameCategoryA(domain, CATEGORY_BLOCK, "blocks");
    nvtxDomainNameCategoryA(domain, CATEGORY_TENSOR, "tensors");
    for (int call = 0; call < NVTX_CALLS; call++)
        call_strings[call] = nvtxDomainRegisterStringA(domain, call_names[call]);
    return true;
}

void nvtx_start(void)
{
    int saved = errno;
    nvtx_is_on = attach();
    errno = saved;
}
