/* A step is one table look-up and one load from the stack. Only a return address that the thread
 * hasn't met costs more.
 *
 * Why recalling a walk can neither misread nor fault: a walk is a function of where it starts and
 * of the words it reads, as each word decides where the next one lies. That takes in the saved
 * frame pointers which size the frames of alloca. A memo lists those reads in order, and its check
 * stops at the first that differs. So it reads only what a new walk would have read, on a
 * coroutine's stack too, and if all are equal a new walk would have given the same answer. */
#include "interpose/stacks/walk.h"

#include <pthread.h>
#include <string.h>

#include "base/macros.h"
#include "interpose/stacks/hash.h"

extern void *__libc_stack_end;

/* A bound against wrong unwind tables. glibc puts a thread's descriptor on top of its stack. On a
 * coroutine's stack the bound is loose, and the tables are trusted as exceptions trust them. */
static uintptr_t stack_top(uintptr_t sp)
{
    uintptr_t descriptor = (uintptr_t)pthread_self(), first_stack = (uintptr_t)__libc_stack_end;
    if (sp < descriptor)
        return descriptor;
    return sp < first_stack ? first_stack : UINTPTR_MAX;
}

static inline uintptr_t without_signature(uintptr_t return_address)
{
#if defined(__aarch64__)
    register uintptr_t link __asm__("x30") = return_address;
    __asm__("hint #7" : "+r"(link)); /* xpaclri; a no-op without pointer authentication */
    return link;
#else
    return return_address;
#endif
}

static inline struct walker_site *probe(struct walker *walker, uintptr_t pc)
{
    for (uintptr_t i = pc ^ pc >> 13;; i++) {
        struct walker_site *entry = &walker->sites[i % WALKER_SITES];
        if (LIKELY(entry->return_address == pc) || entry->return_address == 0)
            return entry;
    }
}

static __attribute__((noinline)) const struct walker_site *meet(struct walker *walker, uintptr_t pc)
{
    struct code_site site;
    if (!sites_find(pc, &site))
        return NULL;
    if (++walker->site_count > WALKER_SITES / 4 * 3) {
        memset(walker->sites, 0, sizeof walker->sites);
        walker->site_count = 1;
    }
    struct walker_site *entry = probe(walker, pc);
    *entry = (struct walker_site){pc, site};
    return entry;
}

/* Counts past the limit, so that an overfull memo can be told. */
static inline uintptr_t read_slot(const uintptr_t *slot, struct memo *memo)
{
    if (memo && memo->count++ < MEMO_MAX_READS)
        memo->reads[memo->count - 1] = (struct stack_read){slot, *slot};
    return *slot;
}

static inline __attribute__((always_inline)) struct walk
walk_noting(struct walker *walker, const struct walk_start *start, enum walk_reach reach,
            enum request request, struct memo *memo)
{
    const uint32_t last_kinds = reach == WALK_TO_PYTHON ? UINT32_C(1) << ROLE_PYTHON : 0;
    const uintptr_t top = stack_top(start->sp);
    const uintptr_t *fp_slot = &start->fp;
    uintptr_t pc = start->pc, sp = start->sp;
    uint64_t hash = HASH_SEED;
    uint32_t depth = 0, kinds = 0;

    while (pc != 0 && depth < WALK_MAX_FRAMES) {
        const struct walker_site *entry = probe(walker, pc);
        if (UNLIKELY(entry->return_address != pc) && !(entry = meet(walker, pc))) {
            if (memo)
                memo->count = MEMO_MAX_READS + 1; /* next time may go better */
            break;
        }
        const struct code_site *site = &entry->site;
        if (site->role.kind != ROLE_SHIM) {
            walker->frames[depth] = pc;
            walker->roles[depth++] = site->role;
            kinds |= UINT32_C(1) << site->role.kind;
            hash = hash_word(hash, pc);
        }
        if (site->rule.base == BASE_NONE || (kinds & last_kinds))
            break;

        uintptr_t base = site->rule.base == BASE_SP ? sp : read_slot(fp_slot, memo);
        uintptr_t caller_sp = base + site->rule.size;
        if (base < sp || base > top || caller_sp > top || caller_sp % sizeof(uintptr_t) != 0)
            break;
        sp = caller_sp;
        if (site->rule.fp_slot)
            fp_slot = (const uintptr_t *)(sp + site->rule.fp_slot);
        pc = without_signature(read_slot((const uintptr_t *)(sp + site->rule.return_slot), memo));
    }
    walker->depth = depth;
    return (struct walk){hash, verdict_of(walker->roles, depth, kinds, request)};
}

struct walk walk_stack(struct walker *walker, const struct walk_start *start, enum walk_reach reach,
                       enum request request)
{
    return walk_noting(walker, start, reach, request, NULL);
}

static __attribute__((noinline)) struct walk walk_and_remember(struct walker *walker,
                                                               const struct walk_start *start,
                                                               enum walk_reach reach,
                                                               struct memo *set, uintptr_t key)
{
    struct memo memo;
    memo.key = key;
    memo.count = 0;
    read_slot(&start->sp, &memo);
    read_slot(&start->pc, &memo);
    memo.walk = walk_noting(walker, start, reach, REQUEST_DRIVER, &memo);
    if (memo.count <= MEMO_MAX_READS)
        set[walker->next_way++ % MEMO_WAYS] = memo;
    return memo.walk;
}

static inline bool still_holds(const struct memo *memo)
{
    for (const struct stack_read *read = memo->reads; read < memo->reads + memo->count; read++)
        if (*read->slot != read->value)
            return false;
    return true;
}

struct walk walk_or_recall(struct walker *walker, const struct walk_start *start,
                           enum walk_reach reach)
{
    uintptr_t key = (uintptr_t)start | reach; /* it is aligned, so its low bits are free */
    struct memo *set = walker->memos[hash_word(HASH_SEED, key) % MEMO_SETS];
    for (const struct memo *memo = set; memo < set + MEMO_WAYS; memo++)
        if (memo->key == key && still_holds(memo))
            return memo->walk;
    return walk_and_remember(walker, start, reach, set, key);
}
