#include "base/bitset.h"

#include <sys/mman.h>

bool bitset_create(struct bitset *set, uint64_t count)
{
    size_t words = count / 64 + 1, bytes = (words + words / 64 + 1) * sizeof(uint64_t);
    uint64_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    *set = (struct bitset){memory, memory + words, bytes};
    return true;
}

void bitset_destroy(struct bitset *set)
{
    if (set->words)
        munmap(set->words, set->bytes);
    *set = (struct bitset){0};
}

void bitset_remove(struct bitset *set, uint64_t number)
{
    uint64_t word = number / 64;
    if (!(set->words[word] &= ~(UINT64_C(1) << number % 64)))
        set->summary[word / 64] &= ~(UINT64_C(1) << word % 64);
}

static uint64_t bits_up_to(uint64_t bits, uint64_t number)
{
    return bits & UINT64_MAX >> (63 - number % 64);
}

static uint64_t highest(uint64_t word, uint64_t bits)
{
    return word * 64 + 63 - (unsigned)__builtin_clzll(bits);
}

uint64_t bitset_floor(const struct bitset *set, uint64_t number)
{
    uint64_t word = number / 64, bits = bits_up_to(set->words[word], number);
    if (bits)
        return highest(word, bits);
    if (word-- == 0)
        return BITSET_NONE;
    uint64_t group = word / 64;
    for (bits = bits_up_to(set->summary[group], word); !bits; bits = set->summary[--group])
        if (group == 0)
            return BITSET_NONE;
    word = highest(group, bits);
    return highest(word, set->words[word]);
}
