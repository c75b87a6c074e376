// The hub's two checksums, told apart by length: SHA-256 for large files, and git's SHA-1 of a blob for the rest.
#pragma once

#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdint.h>

#include "base/buffer.h"

enum { SHA1_DIGITS = 2 * SHA1_DIGEST_SIZE, SHA256_DIGITS = 2 * SHA256_DIGEST_SIZE };

typedef struct {
    const struct nettle_hash *hash;
    const char *expected; // borrowed
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
} Checksum;

// Whether `text` is exactly that many lower-case hexadecimal digits.
bool checksum_has_digits(Slice text, size_t digits);

// `size` is the whole file's.
void checksum_start(Checksum *checksum, const char *expected, uint64_t size);
void checksum_add(Checksum *checksum, const void *data, size_t length);
bool checksum_matches(Checksum *checksum);
