/* Writes Python's pickle format as a stream: dicts, lists, strings and integers. It uses only
 * opcodes that the JavaScript reader in PyTorch's memory_viz knows too, and none that call code.
 * One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/addr_map.h"

struct pickle {
    FILE *file;
    struct addr_map memo; /* the index under which each remembered value is kept */
};

struct pickle pickle_begin(FILE *file);
void pickle_end(struct pickle *pickle); /* after exactly one value */

void pickle_number(struct pickle *pickle, uint64_t number); /* up to INT64_MAX, as in a trace */
void pickle_text(struct pickle *pickle, const char *utf8);
void pickle_word(struct pickle *pickle, const char *literal); /* memoised after its first use */
void pickle_field(struct pickle *pickle, const char *literal, uint64_t number);

/* Between these go keys and values in turn. */
void pickle_begin_dict(struct pickle *pickle);
void pickle_end_dict(struct pickle *pickle);

/* After a list, write a value and append it, any number of times. */
void pickle_list(struct pickle *pickle);
void pickle_append(struct pickle *pickle);

/* If a value was memoised under `key`, writes a reference to it and returns true. */
bool pickle_recall(struct pickle *pickle, uint64_t key);
void pickle_remember(struct pickle *pickle, uint64_t key); /* the value just written */
