#include "interpose/host_link.h"

#include <link.h>
#include <sys/auxv.h>

#include "base/clock.h"
#include "base/thread.h"
#include "interpose/process/origin.h"
#include "interpose/process/process.h"
#include "trace/record/recorder.h"

/* Up to a page, what libc allocates for the shim (strdup, stdio) would count as the program's. */
#define SMALLEST_MIN_BYTES (4 * KIB + 1)

struct address_range {
    uintptr_t start, size;
};

/* Allocations by these two aren't traced: the shim may hold its own locks, and the dynamic loader
 * can't be re-entered to load NVTX or CUPTI. */
static struct address_range shim, loader;

/* The linker defines this at our own ELF header. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

/* For a shared object, whose addresses count from its header. */
static struct address_range range_of(const ElfW(Ehdr) * header)
{
    struct address_range range = {(uintptr_t)header, 0};
    for (int i = 0; header && i < header->e_phnum; i++) {
        const ElfW(Phdr) *segment = (const ElfW(Phdr) *)(range.start + header->e_phoff) + i;
        if (segment->p_type == PT_LOAD)
            range.size = max_u64(range.size, segment->p_vaddr + segment->p_memsz);
    }
    return range;
}

static bool contains(struct address_range range, const void *address)
{
    return (uintptr_t)address - range.start < range.size;
}

uint64_t mempool_host_min_bytes(void)
{
    shim = range_of(&__ehdr_start);
    loader = range_of((const ElfW(Ehdr) *)getauxval(AT_BASE));

    struct options options;
    struct option_error error;
    if (!options_from_environment(&options, &error))
        options = options_default(); /* the first traced allocation will report it */
    return options.trace ? max_u64(options.host_min_bytes, SMALLEST_MIN_BYTES) : UINT64_MAX;
}

bool mempool_host_wants(const void *caller)
{
    if (thread_is_ours() || contains(shim, caller) || contains(loader, caller))
        return false;
    process_activate();
    return process_is_active() && recorder_is_on();
}

static struct event host_event(enum event_kind kind, uint64_t addr, uint64_t size)
{
    return (struct event){
        .kind = kind,
        .t_ns = clock_now_ns(),
        .memory = MEMORY_HOST,
        .device = NO_DEVICE,
        .addr = addr,
        .size = size,
    };
}

void mempool_host_alloc(uint64_t addr, uint64_t size, uint64_t start_ns)
{
    struct event event = host_event(addr ? EVENT_ALLOC : EVENT_OOM, addr, size);
    struct origin origin = origin_of_host_call();
    event.dur_ns = event.t_ns - start_ns;
    event.block = addr ? size : 0;
    event.stack = origin.stack;
    event.scope = origin.scope;
    event.owner = origin.owner;
    event.flags = origin.flags;
    recorder_put(&event);
    if (!addr)
        recorder_flush();
}

void mempool_host_free(uint64_t addr, uint64_t size)
{
    struct event event = host_event(EVENT_FREE, addr, size);
    recorder_put(&event);
}
