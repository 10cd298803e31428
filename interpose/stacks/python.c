#include "interpose/stacks/python.h"

#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/macros.h"

#define FIELD(type, object, offset) (*(type const *)((const char *)(object) + (offset)))
#define ABSENT (-1)

/* Offsets of fields on 64-bit Linux. CPython keeps them within a minor version, from its first
 * release candidate on. */
static const struct layout {
    int minor;
    struct {
        int frame;  /* or, where there is one, the _PyCFrame */
        int cframe; /* the frame, within that */
    } thread;
    struct {
        int previous, code, position, owner;
    } frame;
    struct {
        int file, name, first_line, first_traceable, instructions;
    } code;
    struct {
        int ascii, wide; /* where the characters start */
    } text;
} layouts[] = {
    {10, {24, ABSENT}, {24, 32, 96, ABSENT}, {104, 112, 40, ABSENT, ABSENT}, {48, 72}},
    {11, {56, 8}, {48, 32, 56, 69}, {112, 128, 72, 168, 184}, {48, 72}},
    {12, {56, 0}, {8, 0, 56, 70}, {112, 128, 68, 176, 192}, {40, 56}},
    {13, {72, ABSENT}, {8, 0, 56, 70}, {112, 128, 68, 184, 200}, {40, 56}},
    {14, {72, ABSENT}, {8, 0, 56, 74}, {112, 128, 68, 192, 208}, {40, 56}},
};

/* The same in all of them. */
enum {
    OBJECT_TYPE = 8,
    TYPE_NAME = 24,
    TYPE_DEALLOC = 48,
    TEXT_LENGTH = 16,
    TEXT_STATE = 32,
    TEXT_WIDTH_SHIFT = 2,
    TEXT_WIDTH_MASK = 7,
    TEXT_IS_COMPACT = 0x20,
    TEXT_IS_ASCII = 0x40,
    FIRST_INTERNAL_OWNER = 3, /* frames that the interpreter pushes for itself */
    REFERENCE_TAGS = 3,       /* 3.14 keeps flags in the low bits of a frame's code pointer */
    INSTRUCTION_BYTES = 2,
};

static struct python_functions interpreter;
static const struct layout *_Atomic layout_in_use;

/* A code object's address is reused once it is freed, so the address alone doesn't name it. We
 * watch the type's destructor, and count deaths by address; a shared counter only costs a reread.
 */
enum { DEATH_COUNTERS = 1 << 14 };
static _Atomic uint32_t deaths[DEATH_COUNTERS];
static void (*_Atomic code_dealloc)(void *code);
static const void *code_type;

static _Atomic uint32_t *deaths_at(const void *code)
{
    return &deaths[((uintptr_t)code >> 4) % DEATH_COUNTERS];
}

static void count_death(void *code)
{
    atomic_fetch_add_explicit(deaths_at(code), 1, memory_order_relaxed);
    code_dealloc(code);
}

/* Starts watching with the first code object that it is shown. */
static bool is_code(const void *object)
{
    char *type = FIELD(char *, object, OBJECT_TYPE);
    if (!code_type && strcmp(FIELD(char *, type, TYPE_NAME), "code") == 0) {
        void (*_Atomic *dealloc)(void *) = (void *)(type + TYPE_DEALLOC);
        if (*dealloc != count_death) {
            code_dealloc = *dealloc;
            *dealloc = count_death;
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
    else if (strcmp(bare, "Py_IsFinalizing") == 0)
        functions->is_finalizing = (int (*)(void))address;
    else if (strcmp(name, "PyCode_Addr2Line") == 0)
        functions->line_at = (int (*)(const void *, int))address;
    else if (strcmp(name, "PyCode_Addr2Location") == 0)
        functions->location_at = (__typeof__(functions->location_at))address;
    else if (strcmp(name, "_Py_DecRefShared") == 0 ||
             strcmp(name, "PyModule_Create2TraceRefs") == 0)
        functions->has_other_objects = true;
}

/* `version` starts like "3.12.4 (main", "3.14.0rc1 (main" or "3.15.0a2 (main". */
static const struct layout *layout_of(const char *version)
{
    int minor;
    char level;
    if (sscanf(version, "3.%d.%*d%c", &minor, &level) != 2 || level == 'a' || level == 'b')
        return NULL;
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i].minor == minor)
            return &layouts[i];
    return NULL;
}

bool python_attach(const struct python_functions *functions)
{
    if (!functions->version || !functions->this_thread)
        return false;
    if (!layout_in_use && functions->is_finalizing && functions->line_at &&
        !functions->has_other_objects) {
        interpreter = *functions;
        layout_in_use = layout_of(functions->version());
    }
    return true;
}

void python_detach(void)
{
    layout_in_use = NULL;
    code_type = NULL;
}

/* Finalisation frees the states of daemon threads, though not their frames. It says so first, so
 * what was read from the state before a second look at the flag is sound. The sanitizers can't
 * know that the other case's value is thrown away. */
__attribute__((no_sanitize("address", "thread"))) static const void *
first_frame(const struct layout *layout)
{
    const void *thread = !layout || interpreter.is_finalizing() ? NULL : interpreter.this_thread();
    if (!thread)
        return NULL;
    const void *top = FIELD(void *, thread, layout->thread.frame);
    atomic_thread_fence(memory_order_acquire);
    if (!top || interpreter.is_finalizing())
        return NULL;
    return layout->thread.cframe == ABSENT ? top : FIELD(void *, top, layout->thread.cframe);
}

const void *python_first_frame(void)
{
    return first_frame(layout_in_use);
}

/* NULL for a frame that runs no code of the user's. */
static inline const void *code_of(const struct layout *layout, const void *frame)
{
    if (layout->frame.owner != ABSENT &&
        FIELD(uint8_t, frame, layout->frame.owner) >= FIRST_INTERNAL_OWNER)
        return NULL;
    return (const void *)(FIELD(uintptr_t, frame, layout->frame.code) & ~(uintptr_t)REFERENCE_TAGS);
}

uint64_t python_stack_hash(void)
{
    const struct layout *layout = layout_in_use;
    const void *frame = first_frame(layout);
    if (!frame)
        return 0;
    uint64_t hash = HASH_SEED;
    for (int depth = 0; frame && depth < CATALOG_MAX_FRAMES;
         frame = FIELD(void *, frame, layout->frame.previous)) {
        const void *code = code_of(layout, frame);
        if (!code)
            continue;
        /* 3.10's instruction number, or the low half of an instruction's address. */
        uint64_t position = FIELD(uint32_t, frame, layout->frame.position);
        uint64_t life = atomic_load_explicit(deaths_at(code), memory_order_relaxed);
        hash = hash_word(hash, hash_word((uintptr_t)code, 0) + (life << 32 | position));
        depth++;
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

static void copy_text(const struct layout *layout, const void *text, char out[CATALOG_MAX_TEXT])
{
    enum { LONGEST_CHARACTER = 4 };
    const char *last = out + CATALOG_MAX_TEXT - 1 - LONGEST_CHARACTER;
    uint8_t state = FIELD(uint8_t, text, TEXT_STATE);
    int64_t length = state & TEXT_IS_COMPACT ? FIELD(int64_t, text, TEXT_LENGTH) : 0;
    int64_t width = state >> TEXT_WIDTH_SHIFT & TEXT_WIDTH_MASK;
    const char *characters =
        (const char *)text + (state & TEXT_IS_ASCII ? layout->text.ascii : layout->text.wide);
    for (int64_t i = 0; i < length && out <= last; i++)
        out = put_utf8(out, width == 1   ? FIELD(uint8_t, characters, i)
                            : width == 2 ? FIELD(uint16_t, characters, 2 * i)
                                         : FIELD(uint32_t, characters, 4 * i));
    *out = '\0';
}

/* From 3.11 on, PyCode_Addr2Line prefers a table that another thread may be making for a tracer.
 * PyCode_Addr2Location reads only what the compiler wrote. */
static int line_at(const void *code, int offset)
{
    if (!interpreter.location_at)
        return interpreter.line_at(code, offset);
    int line = 0, column, last_line, last_column;
    interpreter.location_at(code, offset, &line, &column, &last_line, &last_column);
    return line;
}

/* False for a frame that hasn't reached its first line, which tracebacks leave out too. */
static bool find_line(const struct layout *layout, const void *frame, const void *code,
                      uint32_t *line)
{
    int offset;
    if (layout->code.instructions == ABSENT) {
        offset = FIELD(int, frame, layout->frame.position) * INSTRUCTION_BYTES;
    } else {
        offset = (int)(FIELD(char *, frame, layout->frame.position) -
                       ((const char *)code + layout->code.instructions));
        if (offset < FIELD(int, code, layout->code.first_traceable) * INSTRUCTION_BYTES)
            return false;
    }
    int found = line_at(code, offset);
    *line = found > 0 ? found : FIELD(int, code, layout->code.first_line);
    return true;
}

bool python_next_place(const void **cursor, struct python_place *place)
{
    const struct layout *layout = layout_in_use;
    while (*cursor) {
        const void *frame = *cursor;
        const void *code = code_of(layout, frame);
        *cursor = FIELD(void *, frame, layout->frame.previous);
        if (code && is_code(code) && find_line(layout, frame, code, &place->line)) {
            copy_text(layout, FIELD(void *, code, layout->code.file), place->file);
            copy_text(layout, FIELD(void *, code, layout->code.name), place->function);
            return true;
        }
    }
    return false;
}
