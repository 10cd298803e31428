/* The 64-bit hash that identifies stacks and names. Collisions are not checked for: among a million
 * values, the chance of any is under one in ten million. */
#pragma once

#include <stdint.h>
#include <string.h>

#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15) /* 2^64 over the golden ratio */
#define HASH_SEED UINT64_C(0x243f6a8885a308d3)

static inline uint64_t hash_word(uint64_t hash, uint64_t word)
{
    unsigned __int128 product = (unsigned __int128)(hash ^ word) * HASH_FACTOR;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_text(uint64_t hash, const char *text)
{
    do
        hash = hash_word(hash, (unsigned char)*text);
    while (*text++);
    return hash;
}

static inline uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, size - at < sizeof word ? size - at : sizeof word);
        hash = hash_word(hash, word);
    }
    return hash;
}
