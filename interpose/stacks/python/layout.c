#include "interpose/stacks/python/layout.h"

#include <stdio.h>
#include <string.h>

#include "base/macros.h"

enum { FIRST_IN_TABLE = 10, FIRST_WITH_OFFSETS = 13 };

/* CPython 3.10, 3.11 and 3.12 on 64-bit Linux. Each has the offsets of struct python_layout in
 * order: thread, frame, code, text, object_type, type_name. */
static const struct python_layout table[] = {
    {{24, ABSENT},
     {24, 32, 96, ABSENT, ABSENT, 352},
     {104, 112, 40, ABSENT, ABSENT, ABSENT, 16},
     {16, 32, 48, 72, 2},
     8,
     24},
    {{56, 8},
     {48, 32, 56, 69, ABSENT, 72},
     {112, 128, 72, 168, 184, ABSENT, 56},
     {16, 32, 48, 72, 2},
     8,
     24},
    {{56, 0},
     {8, 0, 56, 70, ABSENT, 72},
     {112, 128, 68, 176, 192, ABSENT, 52},
     {16, 32, 40, 56, 2},
     8,
     24},
};

/* _Py_DebugOffsets is at the start of _PyRuntime. It is 64-bit words: three of a header, then for
 * each struct a section with its size and the offsets of its fields. A minor version may add
 * sections and fields, so these are the words at which our sections start, from 3.13. */
static const struct sections {
    int thread, frame, code, object, type, text;
} sections_by_version[] = {
    {19, 28, 34, 44, 46, 67},
    {22, 31, 39, 50, 52, 77},
    {22, 39, 47, 58, 60, 89},
};

/* Words within the header and the sections. */
enum { HEADER_VERSION = 1, HEADER_FREE_THREADED = 2 };
enum { SECTION_SIZE = 0, THREAD_FRAME = 4, OBJECT_TYPE = 1, TYPE_NAME = 1 };
enum {
    FRAME_PREVIOUS = 1,
    FRAME_CODE,
    FRAME_POSITION,
    FRAME_LOCALS,
    FRAME_OWNER,
    FRAME_TLBC_INDEX = 7
};
enum { CODE_FILE = 1, CODE_NAME = 3, CODE_FIRST_LINE = 5, CODE_ARGUMENT_COUNT };
enum { CODE_INSTRUCTIONS = 9, CODE_TLBC };
enum { TEXT_STATE = 1, TEXT_LENGTH, TEXT_ASCII };

/* _co_firsttraceable isn't listed. It and co_extra come just before co_tlbc or the instructions. */
enum { FIRST_TRACEABLE_DISTANCE = 16 };

/* What PyCompactUnicodeObject adds to PyASCIIObject. */
enum { WIDE_TEXT_FIELDS_BYTES = 16 };

/* Every object starts with a PyObject, which ends with its type, and a PyVarObject adds one word.
 * These relations would not hold if the sections had moved. */
static bool is_consistent(const struct python_layout *layout, uint64_t object_bytes)
{
    return layout->object_type + sizeof(void *) == object_bytes &&
           (uint64_t)layout->type_name == object_bytes + sizeof(size_t) &&
           (uint64_t)layout->text.length == object_bytes;
}

static bool read_debug_offsets(const uint64_t *words, int minor, struct python_layout *layout)
{
    if (!words || memcmp(words, "xdebugpy", sizeof *words) != 0 ||
        (words[HEADER_VERSION] >> 16 & 0xff) != (uint64_t)minor)
        return false;
    const struct sections *at = &sections_by_version[minor - FIRST_WITH_OFFSETS];
    const uint64_t *frame = words + at->frame, *code = words + at->code, *text = words + at->text;
    /* These builds also give a string's `interned` a whole byte, before the other bit fields. */
    bool has_tlbc = words[HEADER_FREE_THREADED] && minor >= 14;
    *layout = (struct python_layout){
        .thread = {(int)words[at->thread + THREAD_FRAME], ABSENT},
        .frame = {(int)frame[FRAME_PREVIOUS], (int)frame[FRAME_CODE], (int)frame[FRAME_POSITION],
                  (int)frame[FRAME_OWNER], has_tlbc ? (int)frame[FRAME_TLBC_INDEX] : ABSENT,
                  (int)frame[FRAME_LOCALS]},
        .code = {(int)code[CODE_FILE], (int)code[CODE_NAME], (int)code[CODE_FIRST_LINE],
                 (int)code[has_tlbc ? CODE_TLBC : CODE_INSTRUCTIONS] - FIRST_TRACEABLE_DISTANCE,
                 (int)code[CODE_INSTRUCTIONS], has_tlbc ? (int)code[CODE_TLBC] : ABSENT,
                 (int)code[CODE_ARGUMENT_COUNT]},
        .text = {(int)text[TEXT_LENGTH], (int)text[TEXT_STATE], (int)text[TEXT_ASCII],
                 (int)text[TEXT_ASCII] + WIDE_TEXT_FIELDS_BYTES, has_tlbc ? 8 : 2},
        .object_type = (int)words[at->object + OBJECT_TYPE],
        .type_name = (int)words[at->type + TYPE_NAME],
    };
    return is_consistent(layout, words[at->object + SECTION_SIZE]);
}

/* `version` starts like "3.12.4 (main", "3.14.0rc1 (main" or "3.15.0a2 (main". CPython keeps its
 * layouts within a minor version only from the first release candidate on. */
bool python_layout_find(const char *version, const uint64_t *runtime, struct python_layout *layout)
{
    int minor;
    char level;
    if (sscanf(version, "3.%d.%*d%c", &minor, &level) != 2 || level == 'a' || level == 'b' ||
        minor < FIRST_IN_TABLE || minor >= FIRST_WITH_OFFSETS + (int)COUNT_OF(sections_by_version))
        return false;
    if (minor >= FIRST_WITH_OFFSETS)
        return read_debug_offsets(runtime, minor, layout);
    *layout = table[minor - FIRST_IN_TABLE];
    return true;
}
