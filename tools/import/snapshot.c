/* The layout is in the docstring of torch.cuda.memory._snapshot(). Keys and actions that we don't
 * know are skipped. */
#include "tools/import/snapshot.h"

#include <string.h>

#include "base/macros.h"
#include "base/units.h"
#include "tools/import/unpickle.h"
#include "trace/read/parse.h"

/* clang-format off */
#define WORDS(X)                                                                                  \
    /* In the order of enum action. */                                                            \
    X(alloc) X(free_requested) X(free_completed) X(segment_alloc) X(segment_free) X(segment_map)  \
    X(segment_unmap) X(oom)                                                                       \
    X(segments) X(device_traces) X(allocator_settings) X(max_split_size)                          \
    X(roundup_power2_divisions) X(device) X(address) X(total_size) X(stream) X(segment_pool_id)   \
    X(is_expandable) X(blocks) X(size) X(requested_size) X(state) X(active_allocated) X(frames)   \
    X(filename) X(line) X(name) X(action) X(addr) X(device_free) X(time_us) X(pool_id)            \
    X(user_metadata) X(host_segments) X(host_traces)
#define AS_ENUM(word) WORD_##word,
#define AS_TEXT(word) #word,
enum word { WORDS(AS_ENUM) UNKNOWN_WORD };
static const char *const words[] = {WORDS(AS_TEXT)};
/* clang-format on */

/* A pickle can name one value any number of times, so its size alone doesn't bound the work. */
enum { MAX_KEYS = 64, MAX_ENTRIES = 1 << 26, MAX_BLOCKS = 1 << 24 };
#define MAX_BLOCK_BYTES (INT64_C(1) << 40)
#define MAX_ADDRESS (INT64_C(1) << 62)
#define MAX_UNIX_US (INT64_MAX / 1000)

struct parser {
    struct snapshot *snapshot;
    struct unpickled data;
    uint64_t blocks; /* so far */
    struct parse_error fault;
    bool ok; /* after the first error, the values mean nothing */
};

struct fields {
    pickled of[UNKNOWN_WORD + 1]; /* None if absent */
};

static enum word word_of(struct parser *parser, pickled value)
{
    if (pickled_type(value) != PICKLED_TEXT)
        return UNKNOWN_WORD;
    uint32_t *note = &pickled_object(&parser->data, value)->note;
    if (!*note) {
        int found = find_word(pickled_text(&parser->data, value), words, COUNT_OF(words));
        *note = 1 + (found < 0 ? UNKNOWN_WORD : found);
    }
    return *note - 1;
}

static void read_fields(struct parser *parser, pickled dict, struct fields *fields)
{
    *fields = (struct fields){0};
    struct pickled_items pairs = pickled_items(&parser->data, dict, PICKLED_DICT);
    for (size_t i = 0; i < min_u64(pairs.count / 2, MAX_KEYS); i++)
        fields->of[word_of(parser, pairs.items[2 * i])] = pairs.items[2 * i + 1];
}

static void refuse_field(struct parser *parser, enum word key, const char *expected)
{
    if (parser->ok)
        parser->ok = parse_error_set(&parser->fault, "the snapshot is damaged: a \"%s\" %s",
                                     words[key], expected);
}

static uint64_t required(struct parser *parser, const struct fields *fields, enum word key,
                         int64_t max)
{
    int64_t number = pickled_integer(&parser->data, fields->of[key]);
    if (number < 0 || number > max)
        refuse_field(parser, key, "is missing, out of range or no whole number");
    return parser->ok ? number : 0;
}

static uint64_t optional(struct parser *parser, const struct fields *fields, enum word key,
                         int64_t max)
{
    return fields->of[key] ? required(parser, fields, key, max) : 0;
}

static struct pickled_items list_of(struct parser *parser, pickled value, enum word key)
{
    if (value && pickled_type(value) != PICKLED_LIST)
        refuse_field(parser, key, "is no list");
    return pickled_items(&parser->data, value, PICKLED_LIST);
}

static uint32_t frame_of(struct parser *parser, pickled dict)
{
    if (pickled_type(dict) != PICKLED_DICT) {
        refuse_field(parser, WORD_frames, "has an item that is no dict");
        return 0;
    }
    uint32_t *note = &pickled_object(&parser->data, dict)->note;
    if (!*note) {
        struct fields fields;
        read_fields(parser, dict, &fields);
        int64_t line = pickled_integer(&parser->data, fields.of[WORD_line]);
        *note = stacks_frame(&parser->snapshot->stacks,
                             pickled_text(&parser->data, fields.of[WORD_filename]),
                             pickled_text(&parser->data, fields.of[WORD_name]),
                             line > 0 && line <= UINT32_MAX ? line : 0);
    }
    return *note;
}

static uint32_t traceback_of(struct parser *parser, pickled frames)
{
    struct pickled_items list = list_of(parser, frames, WORD_frames);
    if (pickled_type(frames) != PICKLED_LIST)
        return 0;
    uint32_t *note = &pickled_object(&parser->data, frames)->note;
    if (*note || parser->snapshot->stacks.is_full)
        return *note;
    uint32_t ids[CATALOG_MAX_FRAMES];
    size_t count = min_u64(list.count, COUNT_OF(ids));
    for (size_t i = 0; i < count; i++)
        ids[i] = frame_of(parser, list.items[i]);
    return *note = parser->ok ? stacks_traceback(&parser->snapshot->stacks, ids, count) : 0;
}

/* A block that is older than the recording has an empty list too, so there it says nothing. */
static uint32_t final_traceback(struct parser *parser, pickled frames)
{
    return list_of(parser, frames, WORD_frames).count ? traceback_of(parser, frames) : 0;
}

/* The default pool's id is (0, 0). */
static bool is_private(struct parser *parser, pickled pool_id)
{
    struct pickled_items id = pickled_items(&parser->data, pool_id, PICKLED_LIST);
    return id.count == 2 && (pickled_integer(&parser->data, id.items[0]) > 0 ||
                             pickled_integer(&parser->data, id.items[1]) > 0);
}

static bool count_within(struct parser *parser, uint64_t *total, size_t more, uint64_t limit,
                         const char *what)
{
    if (parser->ok && (*total += more) > limit)
        parser->ok = parse_error_set(&parser->fault, "the snapshot is over the limit of %llu %s",
                                     (unsigned long long)limit, what);
    return parser->ok;
}

/* Each entry, block and segment of a real snapshot is a dict of its own. */
static void count_dicts(struct parser *parser, uint64_t *total, size_t more, uint64_t limit,
                        const char *what)
{
    if (count_within(parser, total, more, limit, what) && *total > parser->data.objects.count)
        parser->ok =
            parse_error_set(&parser->fault, "the snapshot is damaged: it repeats %s", what);
}

static void read_segment(struct parser *parser, pickled dict, bool is_pinned)
{
    struct fields fields;
    read_fields(parser, dict, &fields);
    size_t index =
        is_pinned ? PINNED_INDEX : optional(parser, &fields, WORD_device, MAX_DEVICES - 1);
    struct device_snapshot *device = &parser->snapshot->devices[index];
    struct final_range segment = {
        .addr = required(parser, &fields, WORD_address, MAX_ADDRESS),
        .size = required(parser, &fields, WORD_total_size, MAX_BLOCK_BYTES),
        .stream = optional(parser, &fields, WORD_stream, INT64_MAX),
        .traceback = final_traceback(parser, fields.of[WORD_frames]),
        .is_expandable = optional(parser, &fields, WORD_is_expandable, 1),
        .in_private_pool = is_private(parser, fields.of[WORD_segment_pool_id]),
    };
    *ARRAY_PUSH(&device->segments) = segment;

    struct final_range block = segment;
    struct pickled_items blocks = list_of(parser, fields.of[WORD_blocks], WORD_blocks);
    count_dicts(parser, &parser->blocks, blocks.count + 1, MAX_BLOCKS, "blocks and segments");
    for (size_t i = 0; i < blocks.count && parser->ok; i++, block.addr += block.size) {
        read_fields(parser, blocks.items[i], &fields);
        block.size = required(parser, &fields, WORD_size,
                              (int64_t)(segment.addr + segment.size - block.addr));
        block.requested_bytes = optional(parser, &fields, WORD_requested_size, MAX_BLOCK_BYTES);
        block.traceback = final_traceback(parser, fields.of[WORD_frames]);
        if (pickled_type(fields.of[WORD_state]) != PICKLED_TEXT)
            refuse_field(parser, WORD_state, "is missing");
        if (word_of(parser, fields.of[WORD_state]) == WORD_active_allocated)
            *ARRAY_PUSH(&device->blocks) = block;
    }
    if (block.addr != segment.addr + segment.size)
        refuse_field(parser, WORD_total_size, "is not the sum of its segment's blocks");
}

static void read_entry(struct parser *parser, pickled dict, struct device_snapshot *device)
{
    struct fields fields;
    read_fields(parser, dict, &fields);
    if (pickled_type(fields.of[WORD_action]) != PICKLED_TEXT)
        refuse_field(parser, WORD_action, "is missing");
    enum word action = word_of(parser, fields.of[WORD_action]);
    if (action > WORD_oom)
        return;
    bool failed = action == WORD_oom;
    const char *metadata = pickled_text(&parser->data, fields.of[WORD_user_metadata]);
    struct history_entry entry = {
        .unix_us = optional(parser, &fields, WORD_time_us, MAX_UNIX_US),
        .addr = failed ? optional(parser, &fields, WORD_device_free, MAX_EVENT_BYTES)
                       : required(parser, &fields, WORD_addr, MAX_ADDRESS),
        .size = required(parser, &fields, WORD_size, failed ? INT64_MAX : MAX_BLOCK_BYTES),
        .stream = optional(parser, &fields, WORD_stream, INT64_MAX),
        .traceback = traceback_of(parser, fields.of[WORD_frames]),
        .scope = *metadata ? stacks_scope(&parser->snapshot->stacks, metadata) : 0,
        .action = action,
        .in_private_pool = is_private(parser, fields.of[WORD_pool_id]),
    };
    *ARRAY_PUSH(&device->history) = entry;
}

static void read_settings(struct parser *parser, pickled dict)
{
    struct fields fields;
    read_fields(parser, dict, &fields);
    struct allocator_settings *settings = &parser->snapshot->settings;
    settings->max_split_bytes = pickled_integer(&parser->data, fields.of[WORD_max_split_size]);
    struct pickled_items pairs =
        pickled_items(&parser->data, fields.of[WORD_roundup_power2_divisions], PICKLED_DICT);
    for (size_t i = 0; i < min_u64(pairs.count / 2, ROUNDING_INTERVALS); i++)
        settings->divisions[i] = pickled_integer(&parser->data, pairs.items[2 * i + 1]);
}

/* torch.cuda.memory_snapshot() gives the list of segments alone. */
static bool is_list_of_segments(struct parser *parser, pickled value)
{
    struct pickled_items list = pickled_items(&parser->data, value, PICKLED_LIST);
    struct fields first;
    read_fields(parser, list.count ? list.items[0] : 0, &first);
    return first.of[WORD_total_size];
}

static void read_segments(struct parser *parser, const struct fields *root, enum word key)
{
    struct pickled_items segments = list_of(parser, root->of[key], key);
    for (size_t i = 0; i < segments.count && parser->ok; i++)
        read_segment(parser, segments.items[i], key == WORD_host_segments);
}

static void read_history(struct parser *parser, struct pickled_items history, size_t index)
{
    for (size_t i = 0; i < history.count && parser->ok; i++)
        read_entry(parser, history.items[i], &parser->snapshot->devices[index]);
}

static void read_root(struct parser *parser)
{
    struct fields root;
    read_fields(parser, parser->data.root, &root);
    if (is_list_of_segments(parser, parser->data.root))
        root.of[WORD_segments] = parser->data.root;
    if (pickled_type(root.of[WORD_segments]) != PICKLED_LIST)
        parser->ok = parse_error_set(&parser->fault, "the pickle is no memory snapshot of "
                                                     "PyTorch's: it has no list of \"segments\"");
    read_settings(parser, root.of[WORD_allocator_settings]);
    read_segments(parser, &root, WORD_segments);
    read_segments(parser, &root, WORD_host_segments);

    struct pickled_items devices = list_of(parser, root.of[WORD_device_traces], WORD_device_traces);
    count_within(parser, &(uint64_t){0}, devices.count, MAX_DEVICES, "devices");
    struct pickled_items pinned = list_of(parser, root.of[WORD_host_traces], WORD_host_traces);
    size_t entries = pinned.count;
    FOR_EACH (history, &devices)
        entries += list_of(parser, *history, WORD_device_traces).count;
    count_dicts(parser, &(uint64_t){0}, entries, MAX_ENTRIES, "entries of history");
    for (size_t device = 0; device < devices.count; device++)
        read_history(parser, list_of(parser, devices.items[device], WORD_device_traces), device);
    read_history(parser, pinned, PINNED_INDEX);
}

bool snapshot_read(struct snapshot *snapshot, struct input *input, struct catalog *catalog,
                   struct read_error *error)
{
    *snapshot = (struct snapshot){.stacks = STACKS_OF(catalog)};
    struct parser parser = {snapshot, .ok = true};
    bool unpickled = unpickle(input, &parser.data, error);
    if (unpickled)
        read_root(&parser);
    unpickled_clear(&parser.data);
    return unpickled &&
           (parser.ok || read_failed(error, input_name(input), 0, "%s", parser.fault.text));
}

void snapshot_clear(struct snapshot *snapshot)
{
    for (int i = 0; i < ALLOCATORS; i++) {
        free(snapshot->devices[i].history.items);
        free(snapshot->devices[i].segments.items);
        free(snapshot->devices[i].blocks.items);
    }
    stacks_clear(&snapshot->stacks);
}
