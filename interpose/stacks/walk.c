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

#include "base/hash.h"
#include "base/macros.h"

enum {
    MEMO_MAX_READS = 2 * WALK_MAX_FRAMES, /* a return address and a frame pointer each */
    MEMO_MAX_TRIES = 16,                  /* calls from one function share a chain */
};

struct stack_read {
    const uintptr_t *slot;
    uintptr_t value;
};

/* A past walk, with every word of the stack that it depended on. */
struct memo {
    uintptr_t key;
    const struct memo *next;
    struct walk walk;
    size_t count; /* above MEMO_MAX_READS if the walk is not to be recalled */
    struct stack_read reads[];
};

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

static NOINLINE const struct walker_site *meet(struct walker *walker, uintptr_t pc)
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

static inline uintptr_t read_slot(const uintptr_t *slot, struct memo *memo)
{
    if (memo->count++ < MEMO_MAX_READS)
        memo->reads[memo->count - 1] = (struct stack_read){slot, *slot};
    return *slot;
}

static size_t memo_words(size_t reads)
{
    return (sizeof(struct memo) + reads * sizeof(struct stack_read)) / sizeof(uintptr_t);
}

static struct memo *blank_memo(struct walker *walker)
{
    if (walker->memo_words_used + memo_words(MEMO_MAX_READS) > MEMO_SPACE_WORDS) {
        memset(walker->chains, 0, sizeof walker->chains);
        walker->memo_words_used = 0;
    }
    struct memo *memo = (struct memo *)(walker->memo_space + walker->memo_words_used);
    memo->count = 0;
    return memo;
}

/* The memo lies in the walker's free space, and is in no chain yet. */
static struct memo *walk(struct walker *walker, const struct walk_start *start,
                         enum walk_reach reach, enum request_kind request)
{
    struct memo *memo = blank_memo(walker);
    uint32_t last_kinds = reach == WALK_TO_PYTHON ? UINT32_C(1) << ROLE_PYTHON : 0;
    const uintptr_t top = stack_top(start->sp);
    const uintptr_t *fp_slot = &start->fp;
    uintptr_t sp = read_slot(&start->sp, memo), pc = read_slot(&start->pc, memo);
    uint64_t hash = HASH_SEED;
    uint32_t depth = 0, kinds = 0;

    while (pc != 0 && depth < WALK_MAX_FRAMES) {
        const struct walker_site *entry = probe(walker, pc);
        if (UNLIKELY(entry->return_address != pc) && !(entry = meet(walker, pc))) {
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
        if (site->role.kind == ROLE_EITHER)
            last_kinds = 0;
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
    memo->walk = (struct walk){hash, attribution_of(walker->roles, depth, kinds, request)};
    return memo;
}

void walk_list_frames(struct walker *walker, const struct walk_start *start)
{
    walk(walker, start, WALK_WHOLE, REQUEST_DRIVER);
}

static inline bool still_holds(const struct memo *memo)
{
    const struct stack_read *end = memo->reads + memo->count;
#pragma GCC unroll 4
    for (const struct stack_read *read = memo->reads; read < end; read++)
        if (*read->slot != read->value)
            return false;
    return true;
}

struct walk walk_or_recall(struct walker *walker, const struct walk_start *start,
                           enum walk_reach reach, enum request_kind request)
{
    uintptr_t key = (uintptr_t)start | request << 1 | reach; /* alignment leaves three bits free */
    const struct memo **chain = &walker->chains[hash_word(HASH_SEED, key) % MEMO_CHAINS];
    int tries = 0;
    for (const struct memo *memo = *chain; memo && tries < MEMO_MAX_TRIES;
         memo = memo->next, tries++)
        if (memo->key == key && still_holds(memo))
            return memo->walk;

    struct memo *memo = walk(walker, start, reach, request);
    if (memo->count <= MEMO_MAX_READS) {
        memo->key = key;
        memo->next = *chain;
        *chain = memo;
        walker->memo_words_used += memo_words(memo->count);
    }
    return memo->walk;
}
