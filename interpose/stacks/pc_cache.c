#include "interpose/stacks/pc_cache.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "base/addr_map.h"
#include "base/macros.h"
#include "interpose/stacks/python/frames.h"

/* Programs have about 10^4 return addresses. JIT code can get here, which clears the cache. */
enum { MAX_PCS = 1 << 18 };

struct known_image {
    struct image image;
    struct role_map roles;
    struct known_image *_Atomic next;
};

_Atomic uint32_t stacks_epoch = 1;

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static atomic_bool is_abandoned;
static int holder_errno, holder_cancel_state;
static struct addr_map cache;

/* Each change to the list is one store, so a forked child can keep it. */
static struct known_image *_Atomic images;

bool stacks_lock(void)
{
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    if (pthread_mutex_lock(&lock) != 0) { /* a signal handler has interrupted the holder */
        pthread_setcancelstate(cancel_state, NULL);
        return false;
    }
    holder_errno = saved_errno;
    holder_cancel_state = cancel_state;
    if (!is_abandoned)
        return true;
    stacks_unlock();
    return false;
}

void stacks_abandon(void)
{
    is_abandoned = true;
    pthread_mutex_unlock(&lock); /* refused unless this thread has it */
}

void stacks_unlock(void)
{
    int saved_errno = holder_errno, cancel_state = holder_cancel_state;
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

static struct known_image *known_image_at(uintptr_t pc)
{
    struct known_image *known = images;
    while (known && (pc < known->image.start || pc >= known->image.end))
        known = known->next;
    return known;
}

const struct image *pc_cache_image(uintptr_t return_address)
{
    struct known_image *known = known_image_at(return_address - 1);
    return known ? &known->image : NULL;
}

static void add_image(const struct maps *maps, uintptr_t pc)
{
    struct known_image *known = known_image_at(pc) ? NULL : malloc(sizeof *known);
    if (!known || !image_load(maps, pc, &known->image)) {
        free(known);
        return;
    }
    known->roles = role_map_of(&known->image);
    known->next = images;
    images = known;
}

/* Adds the executable too: it may be Python, which a walk that stops at JIT code would miss. */
static bool look_for_image(uintptr_t pc)
{
    struct maps maps;
    bool listed = maps_read(&maps);
    if (listed) {
        add_image(&maps, getauxval(AT_ENTRY));
        add_image(&maps, pc);
    }
    maps_free(&maps);
    return listed;
}

static void drop_image(struct known_image *known)
{
    if (known->roles.usual.kind == ROLE_PYTHON)
        python_detach();
    free(known->image.path);
    free(known->roles.ranges);
    free(known);
    addr_map_clear(&cache); /* other code may come to the same addresses */
    stacks_epoch++;
}

static void drop_unloaded_images(void)
{
    struct maps maps;
    maps_read(&maps); /* if this fails, dropped images are found again on demand */
    for (struct known_image *_Atomic *link = &images; *link;) {
        struct known_image *known = *link;
        const struct mapping *code = maps_at(&maps, known->image.start);
        if (code && code->inode == known->image.inode && image_is_intact(&known->image)) {
            link = &known->next;
        } else {
            *link = known->next;
            drop_image(known);
        }
    }
    maps_free(&maps);
}

/* Our dlclose may not have run yet, and RTLD_DEEPBIND bypasses it. So check that an image is still
 * mapped before reading its unwind tables. */
static bool add_pc(uintptr_t return_address, struct pc_info *info)
{
    uintptr_t call = return_address - 1;
    const struct known_image *known = known_image_at(call);
    if (known && !image_is_intact(&known->image))
        drop_unloaded_images();
    if (!known_image_at(call) && !look_for_image(call))
        return false;
    known = known_image_at(call);
    *info = (struct pc_info){0};
    if (known)
        *info = (struct pc_info){frame_rule_at(&known->image, return_address),
                                 role_at(&known->roles, call)};

    if (cache.count == 0 || cache.count >= MAX_PCS) {
        addr_map_clear(&cache);
        cache = ADDR_MAP_OF(struct pc_info);
    }
    struct pc_info *cached = addr_map_put(&cache, return_address);
    if (cached)
        *cached = *info;
    return true;
}

bool pc_cache_find(uintptr_t return_address, struct pc_info *info)
{
    if (!stacks_lock())
        return false;
    const struct pc_info *cached = addr_map_get(&cache, return_address);
    if (cached)
        *info = *cached;
    bool found = cached || add_pc(return_address, info);
    stacks_unlock();
    return found;
}

void pc_cache_atfork_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    cache = (struct addr_map){0}; /* not freed: another thread may have been changing it */
    stacks_epoch++;
}

static int read_unloads(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(unsigned long long *)count = info->dlpi_subs;
    return 1;
}

/* Unlike dlopen, dlclose doesn't depend on who calls it, so a wrapper changes nothing. */
EXPORT int dlclose(void *handle)
{
    static int (*_Atomic next)(void *);
    static _Atomic unsigned long long unloads_seen;
    if (!next)
        next = (int (*)(void *))dlsym(RTLD_NEXT, "dlclose");
    int status = next(handle);
    if (images) {
        unsigned long long unloads = 0;
        dl_iterate_phdr(read_unloads, &unloads);
        if (atomic_exchange(&unloads_seen, unloads) != unloads && stacks_lock()) {
            drop_unloaded_images();
            stacks_unlock();
        }
    }
    return status;
}
