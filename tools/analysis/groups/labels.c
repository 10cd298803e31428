#include "tools/analysis/groups/labels.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trace/oom/watch.h"

#define NO_SHAPE_NAME "(no shape)"
#define SHAPES_NAME "(several shapes)"
#define MODULES_NAME "(several models)"

static label_amounts labels_of(const struct ledger *ledger, const struct account *account,
                               bool at_peak)
{
    enum level level = account_main_level(account);
    struct amount rest = {0};
    for (const struct site *site = ledger->sites; site < ledger->sites + ledger->site_count;
         site++) {
        if (site->account == account->index && site_counts_in(site, level)) {
            struct amount amount = at_peak ? site_at_peak(ledger, site, level) : site->live;
            rest = (struct amount){rest.bytes + amount.bytes, rest.count + amount.count};
        }
    }
    label_amounts amounts = {0};
    for (uint32_t i = 0; i < ledger->part_count; i++) {
        const struct part *part = &ledger->parts[i];
        const struct site *site = &ledger->sites[part->site];
        if (site->account != account->index || !site_counts_in(site, level))
            continue;
        struct amount amount = at_peak ? part_at_peak(ledger, part, level) : part->live;
        if (amount.bytes == 0 || amount.bytes > rest.bytes)
            continue;
        *ARRAY_PUSH(&amounts) = (struct label_amount){part->label, site->stack, amount};
        rest = (struct amount){rest.bytes - amount.bytes, minus_or_zero(rest.count, amount.count)};
    }
    *ARRAY_PUSH(&amounts) = (struct label_amount){.amount = rest};
    return amounts;
}

label_amounts labels_at_peak(const struct ledger *ledger, const struct account *account)
{
    return labels_of(ledger, account, true);
}

struct label_groups *label_groups_new(void)
{
    struct label_groups *groups = must_calloc(1, sizeof *groups);
    groups->site_groups = ADDR_MAP_OF(const struct line *);
    return groups;
}

void label_groups_free(struct label_groups *groups)
{
    free(groups->at_failure.items);
    addr_map_clear(&groups->site_groups);
    free(groups->later_names);
    free(groups);
}

void label_groups_observe(struct label_groups *groups, const struct trace *trace,
                          enum item_kind kind, const struct item *item)
{
    if (kind != ITEM_EVENT || item->event.kind != EVENT_OOM || !item->change.account)
        return;
    bool reaches = oom_reaches_program(trace->ledger, &item->event);
    if (groups->has_reached_program && !reaches)
        return;
    groups->has_reached_program = reaches;
    free(groups->at_failure.items);
    groups->at_failure = labels_of(trace->ledger, item->change.account, false);
}

/* A name that several modules have had stays as it is. */
static uint32_t *find_later_names(const struct catalog *catalog)
{
    uint32_t last_id = catalog_last_id(catalog, TABLE_NN_MODULE);
    uint32_t *later = must_calloc(last_id + 1, sizeof *later);
    for (uint32_t id = last_id; id > 0; id--) {
        uint32_t earlier = catalog_nn_module(catalog, id)->earlier;
        later[id] = later[id] ? later[id] : id;
        if (earlier)
            later[earlier] = later[earlier] ? earlier : later[id];
    }
    return later;
}

uint32_t module_of_label(const struct reading *reading, const struct label_info *label)
{
    const struct catalog *catalog = &reading->trace.catalog;
    if (!catalog_has(catalog, TABLE_NN_MODULE, label->nn_module))
        return 0;
    if (!reading->labels->later_names)
        reading->labels->later_names = find_later_names(catalog);
    return reading->labels->later_names[label->nn_module];
}

const struct line *line_of_shape(const struct reading *reading, const struct label_info *label)
{
    if (!*label->dtype)
        return line_named(reading, NO_SHAPE_NAME);
    char sizes[CATALOG_MAX_DIMENSIONS * sizeof "9223372036854775807, "] = "", *end = sizes;
    for (uint32_t i = 0; i < label->dimensions; i++) {
        end = stpcpy(end, i ? ", " : "");
        end += label->sizes[i] == SIZE_VARIES ? sprintf(end, "*")
                                              : sprintf(end, "%" PRId64, label->sizes[i]);
    }
    char *name = must_format("%s[%s]", label->dtype, sizes);
    const struct line *line = line_named(reading, name);
    free(name);
    return line;
}

static const struct line *line_of_module(const struct reading *reading,
                                         const struct label_info *label)
{
    const struct catalog *catalog = &reading->trace.catalog;
    uint32_t id = module_of_label(reading, label);
    if (!id)
        return line_named(reading, NO_MODULE_NAME);
    const struct nn_module_info *root = catalog_nn_module(catalog, id);
    while (root->parent)
        root = catalog_nn_module(catalog, root->parent);
    char path[CATALOG_MAX_TEXT + 1];
    catalog_nn_module_path(catalog, id, path);
    char *name = must_format("%s%s%s", root->name, *path ? "." : "", path);
    const struct line *line = line_named(reading, name);
    free(name);
    return line;
}

/* How one of the two groupings names a label, and what two of its names have in common. */
struct naming {
    const struct line *(*line_of)(const struct reading *reading, const struct label_info *label);
    const char *separators;
    const char *unlike;
};

static const struct naming modules = {line_of_module, ".", MODULES_NAME};
static const struct naming shapes = {line_of_shape, "[ ,]", SHAPES_NAME};

/* Puts * for each part in which the names differ. Paths of different lengths keep what they start
 * with; names that differ in their first part, and shapes of different lengths, have nothing in
 * common. */
static const struct line *in_common(const struct reading *reading, const struct naming *naming,
                                    const struct line *left, const struct line *right)
{
    const char *a = left->name, *b = right->name;
    char *common = must_calloc(2 * strlen(a) + 2, 1), *end = common, *agreed = NULL;
    for (bool has_differed = false;; a++, b++) {
        size_t a_length = strcspn(a, naming->separators), b_length = strcspn(b, naming->separators);
        bool is_same = a_length == b_length && memcmp(a, b, a_length) == 0;
        end = is_same ? mempcpy(end, a, a_length) : stpcpy(end, "*");
        has_differed |= !is_same;
        agreed = has_differed ? agreed : end;
        a += a_length;
        b += b_length;
        if (*a != *b || !*a)
            break;
        *end++ = *a;
    }
    if (agreed && *a != *b)
        *agreed = '\0';
    bool has_some = agreed && (*a == *b || naming == &modules);
    const struct line *line = line_named(reading, has_some ? common : naming->unlike);
    free(common);
    return line;
}

static uint64_t site_key(const struct site *site, enum block_age age)
{
    return hash_word(hash_word(HASH_SEED, (uint64_t)site->account << 32 | site->stack),
                     site->level << 24 | site->owner << 16 | site->flags << 8 | age);
}

/* Lasting blocks are those of the parts that are still live at the end. */
static void group_sites(struct reading *reading, const struct naming *naming)
{
    const struct ledger *ledger = reading->trace.ledger;
    for (uint32_t i = 0; i < ledger->part_count; i++) {
        const struct part *part = &ledger->parts[i];
        const struct line *line =
            naming->line_of(reading, catalog_label(&reading->trace.catalog, part->label));
        for (enum block_age age = part->live.bytes ? LASTING_BLOCKS : BRIEF_BLOCKS;
             age <= BRIEF_BLOCKS; age++) {
            const struct line **group = must(addr_map_put(
                &reading->labels->site_groups, site_key(&ledger->sites[part->site], age)));
            *group = *group && *group != line ? in_common(reading, naming, *group, line) : line;
        }
    }
}

static const struct line *group_of(struct reading *reading, const struct naming *naming,
                                   const struct site *site, enum block_age age)
{
    struct addr_map *groups = &reading->labels->site_groups;
    if (groups->count == 0)
        group_sites(reading, naming);
    const struct line **group = addr_map_get(groups, site_key(site, age));
    if (!group)
        group = addr_map_get(groups, site_key(site, BRIEF_BLOCKS));
    return group ? *group : naming->line_of(reading, catalog_label(&reading->trace.catalog, 0));
}

const struct line *module_of_site(struct reading *reading, const struct site *site,
                                  enum block_age age)
{
    return group_of(reading, &modules, site, age);
}

const struct line *shape_of_site(struct reading *reading, const struct site *site,
                                 enum block_age age)
{
    return group_of(reading, &shapes, site, age);
}

static line_amounts rank(const struct reading *reading, const struct naming *naming,
                         const label_amounts *labels)
{
    line_amounts amounts = {0};
    FOR_EACH (each, labels)
        if (each->amount.bytes)
            *ARRAY_PUSH(&amounts) = (struct line_amount){
                naming->line_of(reading, catalog_label(&reading->trace.catalog, each->label)),
                each->amount.bytes, each->amount.count, each->stack, .owner = OWNERS};
    line_amounts_rank(&amounts);
    return amounts;
}

static line_amounts rank_peak(const struct reading *reading, const struct naming *naming,
                              const struct account *account)
{
    label_amounts labels = labels_at_peak(reading->trace.ledger, account);
    line_amounts amounts = rank(reading, naming, &labels);
    free(labels.items);
    return amounts;
}

line_amounts modules_at_peak(struct reading *reading, const struct account *account)
{
    return rank_peak(reading, &modules, account);
}

line_amounts shapes_at_peak(struct reading *reading, const struct account *account)
{
    return rank_peak(reading, &shapes, account);
}

line_amounts modules_at_failure(struct reading *reading, const struct account *account)
{
    (void)account;
    return rank(reading, &modules, &reading->labels->at_failure);
}

line_amounts shapes_at_failure(struct reading *reading, const struct account *account)
{
    (void)account;
    return rank(reading, &shapes, &reading->labels->at_failure);
}
