#include "interpose/stacks/intern.h"

#include "base/addr_map.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/units.h"
#include "interpose/stacks/pc_cache.h"
#include "interpose/stacks/python/cells.h"
#include "interpose/stacks/python/frames.h"
#include "trace/catalog.h"

/* Programs have about 10^4 stacks. These bound the memory of one that keeps making new ones. */
enum { MAX_STACKS = 1 << 18, MAX_FRAME_BYTES = 64 * MIB /* for each kind of frame */ };

static struct interned {
    struct addr_map by_content; /* the ids of all the catalog's tables */
    struct addr_map by_key;     /* stack ids, which spares reading the names again */
    uint32_t keys_epoch;
    size_t python_bytes, native_bytes;
    bool is_full;
    bool frames_are_full; /* for frames of either kind */
} interned;

/* Static, since the caller may be on a coroutine's small stack. */
static struct python_place place;
static struct python_frame python_frames[CATALOG_MAX_FRAMES];
static struct native_frame native_frames[CATALOG_MAX_FRAMES];

/* Where the id for `hash` is stored; it holds 0 if there is none yet. Good until the next call. */
static uint32_t *id_slot(struct addr_map *map, uint64_t hash)
{
    static uint32_t scratch;
    if (map->capacity == 0)
        *map = ADDR_MAP_OF(uint32_t);
    scratch = 0;
    uint32_t *slot = interned.is_full ? addr_map_get(map, hash) : addr_map_put(map, hash);
    return slot ? slot : &scratch;
}

static uint32_t *content_slot(enum catalog_table table, uint64_t hash)
{
    return id_slot(&interned.by_content, hash_word(hash, table));
}

static bool should_add(const uint32_t *id)
{
    return id && *id == 0 && !interned.is_full;
}

/* As content_slot, for `bytes` of frames; NULL if they are new and over the limit. Python and
 * native frames have separate limits, so Python lines go on when native frames are full. */
static uint32_t *part_slot(enum catalog_table table, uint64_t hash, size_t *used_bytes,
                           size_t bytes)
{
    uint32_t *found = addr_map_get(&interned.by_content, hash_word(hash, table));
    if (found || interned.is_full)
        return found;
    if (*used_bytes + bytes > MAX_FRAME_BYTES) {
        interned.frames_are_full = true;
        return NULL;
    }
    *used_bytes += bytes;
    return content_slot(table, hash);
}

uint32_t intern_function(const char *file, const char *name)
{
    uint32_t *id = content_slot(TABLE_FUNCTION, hash_text(hash_text(HASH_SEED, file), name));
    if (should_add(id))
        *id = catalog_add_function(&process_catalog, file, name);
    return *id;
}

static uint32_t module_id(const struct image *image)
{
    uint32_t *id =
        content_slot(TABLE_MODULE, hash_text(hash_text(HASH_SEED, image->path), image->build_id));
    if (should_add(id))
        *id = catalog_add_module(&process_catalog, image->path, image->build_id);
    return *id;
}

static uint32_t gather_python(const struct stack_parts *parts)
{
    uint32_t depth = 0;
    if (parts->node)
        python_frames[depth++] = (struct python_frame){
            intern_function(parts->node < FIRST_AUTOGRAD_NODE ? NATIVE_FILE : AUTOGRAD_FILE,
                            role_node_name(parts->node)),
            0};

    const void *cursor = parts->with_python ? python_first_frame() : NULL;
    while (depth < CATALOG_MAX_FRAMES && python_next_place(&cursor, &place)) {
        cells_rename(place.file);
        struct python_frame frame = {intern_function(place.file, place.function), place.line};
        if (parts->inner_frames && depth + MAX_INNER_FRAMES < CATALOG_MAX_FRAMES)
            depth += parts->inner_frames(frame, parts, python_frames + depth);
        python_frames[depth++] = frame;
    }

    const struct python_part *outer = catalog_python(
        &process_catalog, catalog_stack(&process_catalog, parts->outer_python)->python);
    for (uint32_t i = 0; i < outer->depth && depth < CATALOG_MAX_FRAMES; i++)
        python_frames[depth++] = outer->frames[i];
    return depth;
}

static uint32_t python_id(const struct stack_parts *parts)
{
    uint32_t depth = gather_python(parts);
    if (depth == 0)
        return 0;
    uint64_t hash = HASH_SEED;
    for (uint32_t i = 0; i < depth; i++)
        hash = hash_word(hash, (uint64_t)python_frames[i].function << 32 | python_frames[i].line);
    uint32_t *id =
        part_slot(TABLE_PYTHON, hash, &interned.python_bytes, depth * sizeof *python_frames);
    if (should_add(id))
        *id = catalog_add_python(&process_catalog, python_frames, depth);
    return id ? *id : 0;
}

static uint32_t native_id(const struct stack_parts *parts)
{
    if (parts->native_depth == 0)
        return 0;
    uint64_t hash = HASH_SEED;
    const struct image *previous = NULL;
    uint32_t module = 0;
    for (uint32_t i = 0; i < parts->native_depth; i++) {
        const struct image *image = pc_cache_image(parts->native[i]);
        if (image != previous)
            module = image ? module_id(image) : 0;
        previous = image;
        native_frames[i] =
            (struct native_frame){parts->native[i] - (image ? image->bias : 0), module};
        hash = hash_word(hash_word(hash, native_frames[i].offset), module);
    }
    uint32_t *id = part_slot(TABLE_NATIVE, hash, &interned.native_bytes,
                             parts->native_depth * sizeof *native_frames);
    if (should_add(id))
        *id = catalog_add_native(&process_catalog, native_frames, parts->native_depth);
    return id ? *id : 0;
}

static uint32_t stack_id(const struct stack_parts *parts)
{
    uint32_t python = python_id(parts), native = native_id(parts);
    if (python == 0 && native == 0)
        return 0;
    uint32_t *id = content_slot(TABLE_STACK, hash_word(HASH_SEED, (uint64_t)python << 32 | native));
    if (should_add(id))
        *id = catalog_add_stack(&process_catalog, python, native);
    return *id;
}

uint32_t intern_stack(uint64_t key, const struct stack_parts *parts)
{
    if (!stacks_lock())
        return 0;
    if (interned.keys_epoch != stacks_epoch || interned.by_key.count >= MAX_STACKS) {
        addr_map_clear(&interned.by_key);
        interned.keys_epoch = stacks_epoch;
    }
    bool frames_were_full = interned.frames_are_full;
    const uint32_t *found = addr_map_get(&interned.by_key, key);
    uint32_t id = found ? *found : stack_id(parts);
    *id_slot(&interned.by_key, key) = id;
    bool just_filled = id == MAX_STACKS && !interned.is_full;
    interned.is_full |= just_filled;
    bool frames_just_filled = interned.frames_are_full && !frames_were_full;
    stacks_unlock();

    if (frames_just_filled)
        log_error("the trace has %s of different stacks, which is the limit; new ones lack frames",
                  format_size(MAX_FRAME_BYTES).text);
    if (just_filled)
        log_error("the trace has %d different stacks, which is the limit; new ones are left out",
                  id);
    return id;
}

void intern_atfork_child(void)
{
    interned = (struct interned){0}; /* not freed: another thread may have been changing it */
}
