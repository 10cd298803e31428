/* Unwinding a frame costs one table look-up and one load from the stack, unless the return address
 * is new to the thread.
 *
 * Why a cached walk can neither be wrong nor fault: a walk depends only on its start and on the
 * stack words that it reads (return addresses, and the frame pointers of alloca frames), and each
 * word decides where the next one is. The cache lists those reads in order, and validation stops at
 * the first that differs. So it reads only what a new walk would read, on a coroutine's stack too,
 * and if all match, a new walk would give the same result. */
#include "interpose/stacks/walk.h"

#include <pthread.h>
#include <string.h>

#include "base/hash.h"
#include "base/macros.h"

enum {
    MAX_READS = 2 * WALK_MAX_FRAMES, /* a return address and a frame pointer each */
};

struct stack_read {
    const uintptr_t *slot;
    uintptr_t value;
};

/* Cached walks form a trie, so that a look-up reads each word once however many stacks share their
 * inner frames. A walk branches off `from` the read of an earlier one that gave another `value`,
 * and agrees with it up to there. A root has the walk's start and its kind. */
struct branch {
    uintptr_t from, value;
};

/* A past walk, with every word of the stack that it depended on. */
struct cached_walk {
    struct branch branch;
    const struct cached_walk *next;
    struct walk walk;
    size_t count; /* above MAX_READS if the walk can't be cached */
    struct stack_read reads[];
};

extern void *__libc_stack_end;

/* An upper bound on the stack, in case the unwind tables are wrong. glibc puts a thread's
 * descriptor on top of its stack. On a coroutine's stack the bound is loose, and we trust the
 * tables as C++ exceptions do. */
static uintptr_t stack_top(uintptr_t sp)
{
    uintptr_t descriptor = (uintptr_t)pthread_self(), first_stack = (uintptr_t)__libc_stack_end;
    if (sp < descriptor)
        return descriptor;
    return sp < first_stack ? first_stack : UINTPTR_MAX;
}

static inline uintptr_t strip_pointer_authentication(uintptr_t return_address)
{
#if defined(__aarch64__)
    register uintptr_t link __asm__("x30") = return_address;
    __asm__("hint #7" : "+r"(link)); /* xpaclri; a no-op without pointer authentication */
    return link;
#else
    return return_address;
#endif
}

static inline struct walker_pc *probe(struct walker *walker, uintptr_t pc)
{
    for (uintptr_t i = pc ^ pc >> 13;; i++) {
        struct walker_pc *entry = &walker->pcs[i % WALKER_PCS];
        if (LIKELY(entry->return_address == pc) || entry->return_address == 0)
            return entry;
    }
}

static NOINLINE const struct walker_pc *add_pc(struct walker *walker, uintptr_t pc)
{
    struct pc_info site;
    if (!pc_cache_find(pc, &site))
        return NULL;
    if (++walker->pc_count > WALKER_PCS / 4 * 3) {
        memset(walker->pcs, 0, sizeof walker->pcs);
        walker->pc_count = 1;
    }
    struct walker_pc *entry = probe(walker, pc);
    *entry = (struct walker_pc){pc, site};
    return entry;
}

static inline uintptr_t read_slot(const uintptr_t *slot, struct cached_walk *cached)
{
    if (cached->count++ < MAX_READS)
        cached->reads[cached->count - 1] = (struct stack_read){slot, *slot};
    return *slot;
}

static size_t words_for(size_t reads)
{
    return (sizeof(struct cached_walk) + reads * sizeof(struct stack_read)) / sizeof(uintptr_t);
}

static struct cached_walk *new_cache_entry(struct walker *walker)
{
    if (walker->cache_words_used + words_for(MAX_READS) > CACHE_WORDS) {
        memset(walker->chains, 0, sizeof walker->chains);
        walker->cache_words_used = 0;
    }
    struct cached_walk *cached = (struct cached_walk *)(walker->cache + walker->cache_words_used);
    cached->count = 0;
    return cached;
}

/* The result is in the cache's free space, and not yet in a chain. */
static struct cached_walk *walk(struct walker *walker, const struct walk_start *start,
                                enum walk_reach reach, enum request_kind request)
{
    struct cached_walk *cached = new_cache_entry(walker);
    uint32_t last_kinds = reach == WALK_TO_PYTHON ? UINT32_C(1) << ROLE_PYTHON : 0;
    const uintptr_t top = stack_top(start->sp);
    const uintptr_t *fp_slot = &start->fp;
    uintptr_t sp = read_slot(&start->sp, cached), pc = read_slot(&start->pc, cached);
    uint64_t hash = HASH_SEED;
    uint32_t depth = 0, kinds = 0;

    while (pc != 0 && depth < WALK_MAX_FRAMES) {
        const struct walker_pc *entry = probe(walker, pc);
        if (UNLIKELY(entry->return_address != pc) && !(entry = add_pc(walker, pc))) {
            cached->count = MAX_READS + 1; /* don't cache a failure */
            break;
        }
        const struct pc_info *site = &entry->site;
        if (site->role.kind != ROLE_SHIM) {
            walker->frames[depth] = pc;
            walker->roles[depth++] = site->role;
            kinds |= UINT32_C(1) << site->role.kind;
            hash = hash_word(hash, pc);
        }
        if (site->role.kind == ROLE_MAYBE_CACHED)
            last_kinds = 0;
        if (site->rule.base == BASE_NONE || (kinds & last_kinds))
            break;

        uintptr_t base = site->rule.base == BASE_SP ? sp : read_slot(fp_slot, cached);
        uintptr_t caller_sp = base + site->rule.size;
        if (base < sp || base > top || caller_sp > top || caller_sp % sizeof(uintptr_t) != 0)
            break;
        sp = caller_sp;
        if (site->rule.fp_slot)
            fp_slot = (const uintptr_t *)(sp + site->rule.fp_slot);
        pc = strip_pointer_authentication(
            read_slot((const uintptr_t *)(sp + site->rule.return_slot), cached));
    }
    walker->depth = depth;
    cached->walk = (struct walk){hash, attribution_of(walker->roles, depth, kinds, request)};
    return cached;
}

void walk_list_frames(struct walker *walker, const struct walk_start *start)
{
    walk(walker, start, WALK_WHOLE, REQUEST_DRIVER);
}

/* The first read from `from` on that no longer gives its value, or `count`. */
static inline size_t first_difference(const struct cached_walk *cached, size_t from)
{
    const struct stack_read *read = cached->reads + from, *end = cached->reads + cached->count;
#pragma GCC unroll 4
    for (; read < end; read++)
        if (*read->slot != read->value)
            break;
    return read - cached->reads;
}

static inline const struct cached_walk **chain_of(struct walker *walker, struct branch branch)
{
    return &walker->chains[hash_word(branch.from, branch.value) % CACHE_CHAINS];
}

static inline const struct cached_walk *find(struct walker *walker, struct branch branch)
{
    const struct cached_walk *cached = *chain_of(walker, branch);
    while (cached && (cached->branch.from != branch.from || cached->branch.value != branch.value))
        cached = cached->next;
    return cached;
}

struct walk walk_or_recall(struct walker *walker, const struct walk_start *start,
                           enum walk_reach reach, enum request_kind request)
{
    const struct branch root = {(uintptr_t)start, request << 1 | reach};
    struct branch branch = root;
    size_t at = 0;
    for (const struct cached_walk *cached; (cached = find(walker, branch)); at++) {
        if (LIKELY((at = first_difference(cached, at)) == cached->count))
            return cached->walk;
        branch = (struct branch){(uintptr_t)&cached->reads[at], *cached->reads[at].slot};
    }

    struct cached_walk *cached = walk(walker, start, reach, request);
    if (cached->count <= MAX_READS) {
        cached->branch = walker->cache_words_used > 0 ? branch : root; /* 0 if it was emptied */
        const struct cached_walk **chain = chain_of(walker, cached->branch);
        cached->next = *chain;
        *chain = cached;
        walker->cache_words_used += words_for(cached->count);
    }
    return cached->walk;
}
