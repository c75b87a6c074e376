// What a request tells the cache: with which others it may share what has been computed, and where it may be cut.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/buffer.h"

// A digest of an API key. It is zeroed where there are no keys.
typedef struct {
    uint8_t digest[32];
} Owner;

static inline bool owner_equals(const Owner *a, const Owner *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

// Requests share the cache only if both members are equal.
typedef struct {
    Owner owner;
    Slice salt; // by which an owner keeps its own users apart; borrowed for as long as the prompt
} CacheScope;

// A prompt's tokens from `start` up to `end`.
typedef struct {
    int start, end;
} TokenRange;
