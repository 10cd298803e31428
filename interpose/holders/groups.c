#include "interpose/holders/groups.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/units.h"
#include "interpose/holders/labels.h"

#define CUT "..."

/* What is known of a node that is on a path. */
struct path_place {
    uint64_t group; /* its key */
    enum keys keys;
};

struct group_builder {
    struct path_labeller labeller;
    struct addr_map places; /* by node */
    struct addr_map groups; /* of struct holder_group, by a hash of the path and the kind */
    struct text_buffer pending;
};

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* The links of a linked list make one path, `.next...`, as does all that is too long to spell. */
static void append(char path[HOLDER_PATH_BYTES], const char *label)
{
    char repeated[HOLDER_PATH_BYTES + sizeof CUT];
    snprintf(repeated, sizeof repeated, "%s" CUT, label);
    size_t length = strlen(path), room = HOLDER_PATH_BYTES - length;
    label += !length && *label == '.';
    if (!*label || ends_with(path, repeated))
        return;
    if ((*label != '.' || !ends_with(path, label)) && strlen(label) + strlen(CUT) < room)
        snprintf(path + length, room, "%s", label + (*label == '.' && ends_with(path, CUT)));
    else if (!ends_with(path, CUT))
        snprintf(path + length, room, CUT);
}

/* Returns the key of the group that is one step beyond `parent`, which is 0 for a root. */
static uint64_t extend(struct group_builder *grouping, uint64_t parent, const struct label *label)
{
    const struct holder_group *before = addr_map_get(&grouping->groups, parent);
    struct holder_group next = {.kind = max_u64(before ? before->kind : 0, label->kind)};
    if (before)
        memcpy(next.path, before->path, sizeof next.path);
    append(next.path, label->text);
    uint64_t key = hash_text(hash_word(HASH_SEED, next.kind), next.path);
    struct holder_group *group = addr_map_put(&grouping->groups, key);
    if (group && !group->storages)
        *group = next;
    return key;
}

/* A model's parameters make one group, whichever layer has them. */
static uint32_t path_parent(const struct object_walk *walk, uint32_t index)
{
    const struct node *node = walk_node(walk, index);
    uint32_t parent = node->parent;
    if (node->edge == EDGE_PARAMETER || node->edge == EDGE_BUFFER)
        while (walk_node(walk, parent)->edge == EDGE_SUBMODULE)
            parent = walk_node(walk, parent)->parent;
    return parent;
}

/* 0 if the time or the host's memory ran out. Paths can be too long for recursion. */
static uint64_t group_of(struct group_builder *grouping, uint32_t node)
{
    struct object_walk *walk = grouping->labeller.walk;
    struct text_buffer *pending = &grouping->pending;
    const struct path_place *known = NULL;
    for (pending->size = 0; node != NO_NODE && !(known = addr_map_get(&grouping->places, node));
         node = path_parent(walk, node))
        text_append(pending, (const char *)&node, sizeof node);
    struct path_place place = known ? *known : (struct path_place){0};
    for (; pending->size; pending->size -= sizeof node) {
        node = PY_FIELD(uint32_t, pending->data, pending->size - sizeof node);
        if (pending->failed || !walk_has_time(walk))
            return 0;
        struct label label = label_of(&grouping->labeller, node, place.keys);
        place = (struct path_place){extend(grouping, place.group, &label), label.keys};
        struct path_place *stored = addr_map_put(&grouping->places, node);
        if (stored)
            *stored = place;
    }
    return place.group;
}

static bool is_larger(const struct holder_group *a, const struct holder_group *b)
{
    return a->bytes != b->bytes ? a->bytes > b->bytes : strcmp(a->path, b->path) < 0;
}

static void rank(struct holders *holders, const struct holder_group *group)
{
    uint32_t at = holders->group_count;
    holders->group_count += at < HOLDER_MAX_GROUPS;
    for (; at && is_larger(group, &holders->groups[at - 1]); at--)
        if (at < HOLDER_MAX_GROUPS)
            holders->groups[at] = holders->groups[at - 1];
    if (at < HOLDER_MAX_GROUPS)
        holders->groups[at] = *group;
}

void groups_make(struct object_walk *walk, const struct addr_map *storages, struct holders *holders)
{
    struct group_builder grouping = {{walk, ADDR_MAP_OF(void *), ADDR_MAP_OF(char)},
                                     ADDR_MAP_OF(struct path_place),
                                     ADDR_MAP_OF(struct holder_group),
                                     {0}};
    size_t cursor = 0;
    for (const struct storage *storage;
         walk_has_time(walk) && (storage = addr_map_next(storages, &cursor));) {
        uint64_t key = group_of(&grouping, storage->node);
        if (key && storage->is_saved)
            key = extend(&grouping, key, &(struct label){.kind = HELD_BY_GRAPH});
        struct holder_group *group = addr_map_get(&grouping.groups, key);
        walk->stopped |= !group;
        if (!group)
            continue;
        group->bytes += storage->bytes;
        group->viewed_bytes += storage->viewed_bytes;
        group->storages++;
        holders->found_bytes += storage->bytes;
    }
    cursor = 0;
    for (const struct holder_group *group; (group = addr_map_next(&grouping.groups, &cursor));)
        if (group->bytes)
            rank(holders, group);
    labeller_clear(&grouping.labeller);
    addr_map_clear(&grouping.places);
    addr_map_clear(&grouping.groups);
    free(grouping.pending.data);
}
