#include "interpose/stacks/python/frames.h"

#include <string.h>

#include "base/hash.h"
#include "base/macros.h"
#include "interpose/stacks/python/layout.h"
#include "trace/record/notice.h"

/* The same in every version that we read. */
enum {
    NAME_TO_DEALLOC = 24, /* from tp_name to tp_dealloc */
    TEXT_WIDTH_MASK = 7,
    TEXT_IS_COMPACT = 8,
    TEXT_IS_ASCII = 16,
    INSTRUCTION_BYTES = 2,
};

static struct python_functions interpreter;
static const struct python_layout *_Atomic layout_in_use;
static const char *_Atomic unreadable_version; /* until the user has been told */

/* A freed code object's address is reused, so it alone doesn't identify the code. We wrap
 * tp_dealloc and keep a generation count per address hash. A collision only costs a cache miss. */
enum { GENERATION_COUNTERS = 1 << 14 };
static _Atomic uint32_t generations[GENERATION_COUNTERS];
static void (*_Atomic code_dealloc)(void *code);
static const void *_Atomic code_type;

static _Atomic uint32_t *generation_of(const void *code)
{
    return &generations[((uintptr_t)code >> 4) % GENERATION_COUNTERS];
}

static void wrap_code_dealloc(void *code)
{
    /* A large odd step, so that a change of generation can't pass for one of position. */
    atomic_fetch_add_explicit(generation_of(code), (uint32_t)HASH_FACTOR, memory_order_relaxed);
    code_dealloc(code);
}

/* Wraps tp_dealloc on the first code object that it sees. */
static bool is_code(const struct python_layout *layout, const void *object)
{
    char *type = PY_FIELD(char *, object, layout->object_type);
    if (!code_type && strcmp(PY_FIELD(char *, type, layout->type_name), "code") == 0) {
        void (*_Atomic *dealloc)(void *) = (void *)(type + layout->type_name + NAME_TO_DEALLOC);
        if (*dealloc != wrap_code_dealloc) {
            code_dealloc = *dealloc;
            *dealloc = wrap_code_dealloc;
        }
        code_type = type;
    }
    return type == code_type;
}

void python_note_function(struct python_functions *functions, const char *name, uintptr_t address)
{
    const char *bare = name + (name[0] == '_');
    if (bare[0] != 'P' || bare[1] != 'y')
        return;
    if (strcmp(name, "Py_GetVersion") == 0)
        functions->version = (const char *(*)(void))address;
    else if (strcmp(name, "PyGILState_GetThisThreadState") == 0)
        functions->this_thread = (void *(*)(void))address;
    else if (strcmp(name, "PyThreadState_GetUnchecked") == 0 ||
             strcmp(name, "_PyThreadState_UncheckedGet") == 0)
        functions->running_thread = (void *(*)(void))address;
    else if (strcmp(bare, "Py_IsFinalizing") == 0)
        functions->is_finalizing = (int (*)(void))address;
    else if (strcmp(name, "PyCode_Addr2Line") == 0)
        functions->line_at = (int (*)(const void *, int))address;
    else if (strcmp(name, "PyCode_Addr2Location") == 0)
        functions->location_at = (__typeof__(functions->location_at))address;
    else if (strcmp(name, "PyModule_Create2TraceRefs") == 0)
        functions->traces_references = true;
}

bool python_attach(const struct python_functions *functions, const void *runtime)
{
    static struct python_layout layout;
    if (!functions->version || !functions->this_thread)
        return false;
    if (layout_in_use)
        return true;
    interpreter = *functions;
    if (functions->is_finalizing && functions->line_at && !functions->traces_references &&
        python_layout_find(functions->version(), runtime, &layout))
        layout_in_use = &layout;
    else
        unreadable_version = functions->version();
    return true;
}

void python_detach(void)
{
    layout_in_use = NULL;
    unreadable_version = NULL;
    code_type = NULL;
}

/* Py_Finalize frees the PyThreadState of daemon threads, but not their frames. It sets its flag
 * first, so a read of the state is valid if the flag is still clear afterwards. Otherwise the value
 * is discarded, which the sanitizers can't know. */
__attribute__((no_sanitize("address", "thread"))) static const void *
first_frame(const struct python_layout *layout)
{
    const void *thread = !layout || interpreter.is_finalizing() ? NULL : interpreter.this_thread();
    if (!thread)
        return NULL;
    const void *top = PY_FIELD(void *, thread, layout->thread.frame);
    atomic_thread_fence(memory_order_acquire);
    if (!top || interpreter.is_finalizing())
        return NULL;
    return layout->thread.cframe == ABSENT ? top : PY_FIELD(void *, top, layout->thread.cframe);
}

const void *python_first_frame(void)
{
    return first_frame(layout_in_use);
}

/* Where the bytecode that the frame runs starts. In a free-threaded build another thread may
 * replace the array of copies, and free the old one, so an entry counts only if the array is still
 * there. */
__attribute__((no_sanitize("address", "thread"))) static const char *
bytecode_of(const struct python_layout *layout, const void *frame, const void *code)
{
    int index = layout->frame.bytecode_index == ABSENT
                    ? 0
                    : PY_FIELD(int32_t, frame, layout->frame.bytecode_index);
    if (index == 0)
        return (const char *)code + layout->code.instructions;
    const struct {
        int64_t size;
        const char *entries[];
    } * copies;
    void *const *field = &PY_FIELD(void *, code, layout->code.bytecode_copies);
    const char *bytecode;
    do {
        copies = __atomic_load_n(field, __ATOMIC_ACQUIRE);
        bytecode = __atomic_load_n(&copies->entries[index], __ATOMIC_ACQUIRE);
    } while (copies != __atomic_load_n(field, __ATOMIC_RELAXED));
    return bytecode;
}

static NOINLINE void report_unreadable_version(void)
{
    const char *version = atomic_exchange(&unreadable_version, NULL);
    if (version)
        notice("python_lines",
               "allocations get no Python lines: this is Python %.*s, and they need a release "
               "of " PYTHON_VERSIONS,
               (int)strcspn(version, " "), version);
}

/* `position` is 3.10's instruction number, or the low half of an instruction's address. */
static inline uint64_t hash_frame(uint64_t hash, const void *code, uint32_t position)
{
    return hash_word(hash, (uintptr_t)code + ((uint64_t)position << 32)) +
           atomic_load_explicit(generation_of(code), memory_order_relaxed);
}

/* A free-threaded build runs a copy of the bytecode on each thread. */
static NOINLINE uint64_t hash_offsets(const struct python_layout *layout, const void *frame)
{
    uint64_t hash = HASH_SEED;
    for (int depth = 0; frame && depth < CATALOG_MAX_FRAMES;
         frame = PY_FIELD(void *, frame, layout->frame.previous)) {
        const void *code = python_frame_code(layout, frame);
        if (!code)
            continue;
        hash = hash_frame(hash, code,
                          PY_FIELD(uint32_t, frame, layout->frame.position) -
                              (uintptr_t)bytecode_of(layout, frame, code));
        depth++;
    }
    return hash;
}

/* This runs for every tensor. It follows no pointer to code, so the interpreter's own frames, at
 * most one for each of the user's, needn't be told apart. */
uint64_t python_stack_hash(void)
{
    const struct python_layout *layout = layout_in_use;
    if (UNLIKELY(unreadable_version))
        report_unreadable_version();
    const void *frame = first_frame(layout);
    if (!frame)
        return 0;
    if (UNLIKELY(layout->frame.bytecode_index != ABSENT))
        return hash_offsets(layout, frame);
    const ptrdiff_t code = layout->frame.code, position = layout->frame.position,
                    previous = layout->frame.previous;
    uint64_t hash = HASH_SEED;
#pragma GCC unroll 4
    for (int depth = 0; depth < 2 * CATALOG_MAX_FRAMES; depth++) {
        hash = hash_frame(hash, PY_FIELD(void *, frame, code), PY_FIELD(uint32_t, frame, position));
        if (!(frame = PY_FIELD(void *, frame, previous)))
            break;
    }
    return hash;
}

/* Python spells a file name's undecodable byte as a lone surrogate; that becomes the byte again. */
static char *put_utf8(char *out, uint32_t character)
{
    if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
        *out++ = (char)character;
        return out;
    }
    int trailing = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    *out++ = (char)(0xff80 >> trailing | character >> 6 * trailing);
    while (trailing-- > 0)
        *out++ = (char)(0x80 | (character >> 6 * trailing & 0x3f));
    return out;
}

static void copy_text(const struct python_layout *layout, const void *text,
                      char out[CATALOG_MAX_TEXT])
{
    enum { LONGEST_CHARACTER = 4 };
    const char *last = out + CATALOG_MAX_TEXT - 1 - LONGEST_CHARACTER;
    unsigned state = PY_FIELD(uint16_t, text, layout->text.state) >> layout->text.kind_shift;
    int64_t length = state & TEXT_IS_COMPACT ? PY_FIELD(int64_t, text, layout->text.length) : 0;
    int64_t width = state & TEXT_WIDTH_MASK;
    const char *characters =
        (const char *)text + (state & TEXT_IS_ASCII ? layout->text.ascii : layout->text.wide);
    for (int64_t i = 0; i < length && out <= last; i++)
        out = put_utf8(out, width == 1   ? PY_FIELD(uint8_t, characters, i)
                            : width == 2 ? PY_FIELD(uint16_t, characters, 2 * i)
                                         : PY_FIELD(uint32_t, characters, 4 * i));
    *out = '\0';
}

/* PyCode_Addr2Line may read a tracer's line table while another thread is still building it.
 * PyCode_Addr2Location, from 3.11, reads only the immutable co_linetable. */
static int line_at(const void *code, int offset)
{
    if (!interpreter.location_at)
        return interpreter.line_at(code, offset);
    int line = 0, column, last_line, last_column;
    interpreter.location_at(code, offset, &line, &column, &last_line, &last_column);
    return line;
}

/* False for a frame that hasn't reached its first line, which tracebacks leave out too. */
static bool find_line(const struct python_layout *layout, const void *frame, const void *code,
                      uint32_t *line)
{
    int offset;
    if (layout->code.instructions == ABSENT) {
        offset = PY_FIELD(int, frame, layout->frame.position) * INSTRUCTION_BYTES;
    } else {
        offset = (int)(PY_FIELD(char *, frame, layout->frame.position) -
                       bytecode_of(layout, frame, code));
        if (offset < PY_FIELD(int, code, layout->code.first_traceable) * INSTRUCTION_BYTES)
            return false;
    }
    int found = line_at(code, offset);
    *line = found > 0 ? found : PY_FIELD(int, code, layout->code.first_line);
    return true;
}

bool python_next_place(const void **cursor, struct python_place *place)
{
    const struct python_layout *layout = layout_in_use;
    while (*cursor) {
        const void *frame = *cursor;
        const void *code = python_frame_code(layout, frame);
        *cursor = PY_FIELD(void *, frame, layout->frame.previous);
        if (code && is_code(layout, code) && find_line(layout, frame, code, &place->line)) {
            copy_text(layout, PY_FIELD(void *, code, layout->code.file), place->file);
            copy_text(layout, PY_FIELD(void *, code, layout->code.name), place->function);
            return true;
        }
    }
    return false;
}

bool python_has_gil(void)
{
    const void *thread =
        layout_in_use && interpreter.running_thread ? interpreter.running_thread() : NULL;
    return thread && thread == interpreter.this_thread();
}

const void *python_type_of(const void *object)
{
    return PY_FIELD(void *, object, layout_in_use->object_type);
}

const char *python_type_name(const void *object)
{
    return PY_FIELD(char *, python_type_of(object), layout_in_use->type_name);
}

bool python_next_call(const void **cursor, struct python_call *call)
{
    const struct python_layout *layout = layout_in_use;
    while (*cursor) {
        *call = (struct python_call){*cursor, python_frame_code(layout, *cursor)};
        *cursor = PY_FIELD(void *, call->frame, layout->frame.previous);
        if (call->code && (code_type ? python_type_of(call->code) == code_type
                                     : strcmp(python_type_name(call->code), "code") == 0))
            return true;
    }
    return false;
}

bool python_is_named(const void *code, const char *name)
{
    const struct python_layout *layout = layout_in_use;
    const void *text = PY_FIELD(void *, code, layout->code.name);
    unsigned state = PY_FIELD(uint16_t, text, layout->text.state) >> layout->text.kind_shift;
    int64_t length = PY_FIELD(int64_t, text, layout->text.length), wanted = (int64_t)strlen(name);
    if (length < wanted || !(state & TEXT_IS_COMPACT) || !(state & TEXT_IS_ASCII))
        return false;
    const char *last = (const char *)text + layout->text.ascii + length - wanted;
    return *last == *name && (length == wanted || last[-1] == '.') &&
           memcmp(last, name, wanted) == 0;
}

static inline void *first_local(const struct python_layout *layout, const void *frame)
{
    return (void *)(PY_FIELD(uintptr_t, frame, layout->frame.locals) &
                    ~(uintptr_t)PYTHON_REFERENCE_TAGS);
}

void *python_first_argument(struct python_call call)
{
    const struct python_layout *layout = layout_in_use;
    bool has_one = PY_FIELD(int, call.code, layout->code.argument_count) > 0;
    return has_one ? first_local(layout, call.frame) : NULL;
}

const void *python_next_self(const void **cursor, const void *code, const void *other_code)
{
    const struct python_layout *layout = layout_in_use;
    for (const void *frame = *cursor; frame;) {
        const void *running = (void *)(PY_FIELD(uintptr_t, frame, layout->frame.code) &
                                       ~(uintptr_t)PYTHON_REFERENCE_TAGS);
        const void *self =
            (running == code || running == other_code) && python_frame_code(layout, frame)
                ? first_local(layout, frame)
                : NULL;
        frame = PY_FIELD(void *, frame, layout->frame.previous);
        if (self) {
            *cursor = frame;
            return self;
        }
    }
    return NULL;
}
