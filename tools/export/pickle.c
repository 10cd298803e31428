#include "tools/export/pickle.h"

#include <limits.h>
#include <string.h>

#include "tools/alloc.h"

/* The names are those of Python's pickletools. */
enum opcode {
    APPEND = 'a',
    BINGET = 'h',
    BININT = 'J',
    BINUNICODE = 'X',
    EMPTY_DICT = '}',
    EMPTY_LIST = ']',
    LONG1 = 0x8a,
    LONG_BINGET = 'j',
    MARK = '(',
    MEMOIZE = 0x94,
    PROTO = 0x80,
    SETITEMS = 'u',
    STOP = '.',
};

enum { PROTOCOL = 4 }; /* the first with MEMOIZE, and the last that memory_viz reads */

/* `lead`, then the low `bytes` of the operand, least significant first. */
static void put(struct pickle *pickle, int lead, uint64_t operand, size_t bytes)
{
    putc_unlocked(lead, pickle->file);
    for (; bytes > 0; bytes--, operand >>= CHAR_BIT)
        putc_unlocked((unsigned char)operand, pickle->file);
}

struct pickle pickle_begin(FILE *file)
{
    struct pickle pickle = {file, ADDR_MAP_OF(uint32_t)};
    put(&pickle, PROTO, PROTOCOL, 1);
    return pickle;
}

void pickle_end(struct pickle *pickle)
{
    put(pickle, STOP, 0, 0);
    addr_map_clear(&pickle->memo);
}

void pickle_number(struct pickle *pickle, uint64_t number)
{
    if (number <= INT32_MAX) {
        put(pickle, BININT, number, sizeof(int32_t));
        return;
    }
    put(pickle, LONG1, 0, 0);
    put(pickle, sizeof number, number, sizeof number);
}

void pickle_text(struct pickle *pickle, const char *utf8)
{
    put(pickle, BINUNICODE, strlen(utf8), sizeof(uint32_t));
    fputs(utf8, pickle->file);
}

void pickle_word(struct pickle *pickle, const char *literal)
{
    if (pickle_recall(pickle, (uintptr_t)literal))
        return;
    pickle_text(pickle, literal);
    pickle_remember(pickle, (uintptr_t)literal);
}

void pickle_field(struct pickle *pickle, const char *literal, uint64_t number)
{
    pickle_word(pickle, literal);
    pickle_number(pickle, number);
}

void pickle_begin_dict(struct pickle *pickle)
{
    put(pickle, EMPTY_DICT, 0, 0);
    put(pickle, MARK, 0, 0);
}

void pickle_end_dict(struct pickle *pickle)
{
    put(pickle, SETITEMS, 0, 0);
}

void pickle_list(struct pickle *pickle)
{
    put(pickle, EMPTY_LIST, 0, 0);
}

void pickle_append(struct pickle *pickle)
{
    put(pickle, APPEND, 0, 0);
}

bool pickle_recall(struct pickle *pickle, uint64_t key)
{
    const uint32_t *index = addr_map_get(&pickle->memo, key);
    if (index && *index <= UINT8_MAX)
        put(pickle, BINGET, *index, 1);
    else if (index)
        put(pickle, LONG_BINGET, *index, sizeof *index);
    return index;
}

void pickle_remember(struct pickle *pickle, uint64_t key)
{
    uint32_t index = (uint32_t)pickle->memo.count;
    *(uint32_t *)must(addr_map_put(&pickle->memo, key)) = index;
    put(pickle, MEMOIZE, 0, 0);
}
