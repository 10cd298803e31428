/* The stack machine that Python's pickletools documents. */
#include "tools/import/unpickle.h"

#include <string.h>

#include "tools/import/pickle_bytes.h"
#include "trace/catalog.h"

/* clang-format off */
enum opcode {
    MARK = '(', STOP = '.', POP = '0', POP_MARK = '1', NONE = 'N', BINFLOAT = 'G', BININT = 'J',
    BININT1 = 'K', BININT2 = 'M', BINUNICODE = 'X', BINBYTES = 'B', SHORT_BINBYTES = 'C',
    EMPTY_LIST = ']', APPEND = 'a', APPENDS = 'e', EMPTY_TUPLE = ')', TUPLE = 't', EMPTY_DICT = '}',
    SETITEM = 's', SETITEMS = 'u', BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r',
    GLOBAL = 'c', REDUCE = 'R', BUILD = 'b', INST = 'i', OBJ = 'o', PERSID = 'P', BINPERSID = 'Q',
    PROTO = 0x80, NEWOBJ, EXT1, EXT2, EXT4, TUPLE1, TUPLE2, TUPLE3, NEWTRUE, NEWFALSE, LONG1,
    SHORT_BINUNICODE = 0x8c, EMPTY_SET = 0x8f, ADDITEMS, FROZENSET, NEWOBJ_EX, STACK_GLOBAL,
    MEMOIZE, FRAME,
};
/* clang-format on */

enum {
    MAX_STACK = 1 << 26, /* PyTorch's C++ pickler puts a whole history on the stack */
    MAX_MARKS = 1000,    /* as deep as Python nests by default */
};

#define DAMAGED "the pickle is damaged"

struct machine {
    struct unpickled *data;
    ARRAY_OF(pickled) stack, memo;
    size_t marks[MAX_MARKS], mark_count;
    struct pickle_bytes bytes;
};

#define RESERVE(array, more)                                                                     \
    must(GROW_TO_HOLD((array)->items, (array)->capacity, (array)->count + (more), KIB) ? (array) \
                                                                                       : NULL)
#define APPEND_TO(array, item)                             \
    do {                                                   \
        if (UNLIKELY((array)->count == (array)->capacity)) \
            RESERVE(array, 1);                             \
        (array)->items[(array)->count++] = (item);         \
    } while (0)

bool starts_like_a_pickle(const char *bytes, size_t size)
{
    return size >= 2 && (unsigned char)bytes[0] == PROTO && bytes[1] >= 2 && bytes[1] <= 5;
}

static void fail(struct machine *machine, const char *cause)
{
    bytes_fail(&machine->bytes, cause);
}

static inline uint64_t operand(struct machine *machine, size_t size)
{
    return bytes_take_number(&machine->bytes, size);
}

static inline void push(struct machine *machine, enum pickled_type type, uint32_t index)
{
    if (UNLIKELY(machine->stack.count >= MAX_STACK))
        fail(machine, "the pickle has a list over the limit of 67,108,864 items");
    APPEND_TO(&machine->stack, (pickled)type << PICKLED_INDEX_BITS | index);
}

static pickled new_object(struct machine *machine, enum pickled_type type,
                          struct pickled_object object)
{
    size_t index = machine->data->objects.count;
    if (index >= PICKLED_INDEX_MASK)
        fail(machine, PICKLE_TOO_LARGE);
    APPEND_TO(&machine->data->objects, object);
    return (pickled)type << PICKLED_INDEX_BITS | index;
}

static void push_object(struct machine *machine, enum pickled_type type,
                        struct pickled_object object)
{
    push(machine, type, new_object(machine, type, object));
}

static void push_integer(struct machine *machine, int64_t number)
{
    if (number >= 0 && number <= PICKLED_INDEX_MASK)
        push(machine, PICKLED_SMALL, number);
    else
        push_object(machine, PICKLED_INTEGER, (struct pickled_object){.integer = number});
}

static void push_long(struct machine *machine, size_t size)
{
    int unused_bits = 64 - 8 * (int)size;
    if (size == 0) {
        push_integer(machine, 0);
    } else if (unused_bits >= 0) {
        push_integer(machine, (int64_t)(operand(machine, size) << unused_bits) >> unused_bits);
    } else {
        bytes_skip(&machine->bytes, size);
        push(machine, PICKLED_NONE, 0);
    }
}

static void push_text(struct machine *machine, uint64_t size)
{
    struct text_buffer *texts = &machine->data->texts;
    size_t kept = min_u64(size, CATALOG_MAX_TEXT);
    char *text = must(text_reserve(texts, kept + 1));
    memcpy(text, bytes_take(&machine->bytes, kept), kept);
    text[kept] = '\0';
    push_object(machine, PICKLED_TEXT, (struct pickled_object){.text_at = texts->size});
    texts->size += kept + 1;
    bytes_skip(&machine->bytes, size - kept);
}

/* Whether the stack has that many values. */
static bool has(struct machine *machine, size_t count)
{
    if (count > machine->stack.count)
        fail(machine, DAMAGED);
    return !machine->bytes.failed;
}

/* Removes the last mark, and returns how many values followed it. */
static size_t pop_mark(struct machine *machine)
{
    if (machine->mark_count && has(machine, machine->marks[machine->mark_count - 1]))
        return machine->stack.count - machine->marks[--machine->mark_count];
    fail(machine, DAMAGED);
    return 0;
}

/* Moves the top of the stack into a container. One that is filled in several batches moves to the
 * end of the items, and doubles. */
static void move_into(struct machine *machine, pickled container, size_t count)
{
    struct unpickled *data = machine->data;
    struct pickled_object *object = pickled_object(data, container);
    if (object->count + count > object->capacity) {
        size_t capacity = 2 * (size_t)object->count + count;
        if (data->items.count + capacity > UINT32_MAX) {
            fail(machine, PICKLE_TOO_LARGE);
            return;
        }
        RESERVE(&data->items, capacity);
        memcpy(data->items.items + data->items.count, data->items.items + object->items_at,
               object->count * sizeof(pickled));
        object->items_at = data->items.count;
        object->capacity = capacity;
        data->items.count += capacity;
    }
    machine->stack.count -= count;
    if (count)
        memcpy(data->items.items + object->items_at + object->count,
               machine->stack.items + machine->stack.count, count * sizeof(pickled));
    object->count += count;
}

static void extend(struct machine *machine, enum pickled_type type, size_t count)
{
    if (!has(machine, count + 1))
        return;
    pickled container = machine->stack.items[machine->stack.count - count - 1];
    if (pickled_type(container) != type || (type == PICKLED_DICT && count % 2))
        fail(machine, DAMAGED);
    else
        move_into(machine, container, count);
}

static void push_tuple(struct machine *machine, size_t count)
{
    pickled tuple = new_object(machine, PICKLED_LIST, (struct pickled_object){0});
    if (has(machine, count))
        move_into(machine, tuple, count);
    push(machine, PICKLED_LIST, tuple);
}

/* Picklers number their memo in order. */
static void remember(struct machine *machine, uint64_t index)
{
    if (index != machine->memo.count || index > PICKLED_INDEX_MASK)
        fail(machine, DAMAGED);
    if (has(machine, 1))
        APPEND_TO(&machine->memo, machine->stack.items[machine->stack.count - 1]);
}

static inline void recall(struct machine *machine, uint64_t index)
{
    if (LIKELY(index < machine->memo.count))
        push(machine, PICKLED_NONE, machine->memo.items[index]);
    else
        fail(machine, DAMAGED);
}

static void push_mark(struct machine *machine)
{
    if (machine->mark_count == MAX_MARKS)
        fail(machine, "the pickle nests deeper than the limit of 1,000");
    else
        machine->marks[machine->mark_count++] = machine->stack.count;
}

static void drop(struct machine *machine, size_t count)
{
    if (has(machine, count))
        machine->stack.count -= count;
}

static inline void step(struct machine *machine, enum opcode opcode)
{
    switch (opcode) { /* clang-format off */
    case BINGET:           recall(machine, operand(machine, 1)); break;
    case LONG_BINGET:      recall(machine, operand(machine, 4)); break;
    case MEMOIZE:          remember(machine, machine->memo.count); break;
    case BINPUT:           remember(machine, operand(machine, 1)); break;
    case LONG_BINPUT:      remember(machine, operand(machine, 4)); break;
    case PROTO:            bytes_skip(&machine->bytes, 1); break;
    case FRAME:            bytes_skip(&machine->bytes, 8); break;
    case MARK:             push_mark(machine); break;
    case POP:              drop(machine, 1); break;
    case POP_MARK:         drop(machine, pop_mark(machine)); break;
    case NONE:             push(machine, PICKLED_NONE, 0); break;
    case NEWFALSE:         push_integer(machine, 0); break;
    case NEWTRUE:          push_integer(machine, 1); break;
    case BININT1:          push_integer(machine, (uint8_t)operand(machine, 1)); break;
    case BININT2:          push_integer(machine, (uint16_t)operand(machine, 2)); break;
    case BININT:           push_integer(machine, (int32_t)operand(machine, 4)); break;
    case LONG1:            push_long(machine, operand(machine, 1)); break;
    case SHORT_BINUNICODE: push_text(machine, operand(machine, 1)); break;
    case BINUNICODE:       push_text(machine, operand(machine, 4)); break;
    case BINFLOAT:
        bytes_skip(&machine->bytes, 8);
        push(machine, PICKLED_NONE, 0);
        break;
    case SHORT_BINBYTES: case BINBYTES:
        bytes_skip(&machine->bytes, operand(machine, opcode == BINBYTES ? 4 : 1));
        push(machine, PICKLED_NONE, 0);
        break;
    case EMPTY_LIST: case EMPTY_TUPLE: case EMPTY_SET: push_tuple(machine, 0); break;
    case TUPLE1: case TUPLE2: case TUPLE3: push_tuple(machine, opcode - TUPLE1 + 1); break;
    case TUPLE: case FROZENSET:  push_tuple(machine, pop_mark(machine)); break;
    case APPEND:                 extend(machine, PICKLED_LIST, 1); break;
    case APPENDS: case ADDITEMS: extend(machine, PICKLED_LIST, pop_mark(machine)); break;
    case EMPTY_DICT:       push_object(machine, PICKLED_DICT, (struct pickled_object){0}); break;
    case SETITEM:          extend(machine, PICKLED_DICT, 2); break;
    case SETITEMS:         extend(machine, PICKLED_DICT, pop_mark(machine)); break;
    case GLOBAL: case STACK_GLOBAL: case REDUCE: case BUILD: case INST: case OBJ: case NEWOBJ:
    case NEWOBJ_EX: case EXT1: case EXT2: case EXT4: case PERSID: case BINPERSID:
        fail(machine, "the pickle is damaged, or no memory snapshot: it names a Python class or "
                      "function (nothing was run)");
        break;
    default: fail(machine, DAMAGED);
    } /* clang-format on */
}

static uint64_t memory_bytes(const struct machine *machine)
{
    const struct unpickled *data = machine->data;
    return (machine->stack.count + machine->memo.count + data->items.count) * sizeof(pickled) +
           data->objects.count * sizeof(struct pickled_object) + data->texts.size;
}

/* Reading to the end also makes a decompressor verify its checksum. */
static void finish(struct machine *machine)
{
    if (machine->stack.count != 1 || machine->mark_count)
        fail(machine, DAMAGED);
    if (machine->bytes.failed)
        return;
    machine->data->root = machine->stack.items[0];
    ssize_t more = input_read(machine->bytes.input, machine->bytes.buffer, 1, machine->bytes.error);
    machine->bytes.failed = more < 0;
    if (more || machine->bytes.at < machine->bytes.size)
        fail(machine, "keep each snapshot in a file of its own: more follows the pickle's end");
}

bool unpickle(struct input *input, struct unpickled *data, struct read_error *error)
{
    *data = (struct unpickled){0};
    struct machine *machine = must_calloc(1, sizeof *machine);
    machine->data = data;
    machine->bytes.input = input;
    machine->bytes.error = error;
    uint64_t checked_bytes = 0;
    for (enum opcode opcode;
         !machine->bytes.failed && (opcode = *bytes_take(&machine->bytes, 1)) != STOP;) {
        step(machine, opcode);
        if (UNLIKELY(machine->bytes.read_bytes != checked_bytes)) {
            checked_bytes = machine->bytes.read_bytes;
            bytes_limit_expansion(&machine->bytes, memory_bytes(machine));
        }
    }
    finish(machine);
    bool ok = !machine->bytes.failed;
    free(machine->stack.items);
    free(machine->memo.items);
    free(machine);
    return ok;
}

void unpickled_clear(struct unpickled *data)
{
    free(data->objects.items);
    free(data->items.items);
    free(data->texts.data);
    *data = (struct unpickled){0};
}
