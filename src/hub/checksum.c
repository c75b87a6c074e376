#include "hub/checksum.h"

#include <inttypes.h>
#include <nettle/base16.h>
#include <stdio.h>
#include <string.h>

bool checksum_has_digits(Slice text, size_t digits) {
    for (size_t i = 0; i < text.length; i++)
        if (!text.data[i] || !strchr("0123456789abcdef", text.data[i]))
            return false;
    return text.length == digits;
}

void checksum_start(Checksum *checksum, const char *expected, uint64_t size) {
    const bool git = strlen(expected) == SHA1_DIGITS;
    checksum->expected = expected;
    checksum->hash = git ? &nettle_sha1 : &nettle_sha256;
    checksum->hash->init(&checksum->state);
    if (git) {
        char header[32];
        checksum_add(checksum, header, (size_t)snprintf(header, sizeof header, "blob %" PRIu64, size) + 1);
    }
}

void checksum_add(Checksum *checksum, const void *data, size_t length) {
    checksum->hash->update(&checksum->state, length, data);
}

bool checksum_matches(Checksum *checksum) {
    const size_t size = checksum->hash->digest_size;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char digits[SHA256_DIGITS];
    checksum->hash->digest(&checksum->state, size, digest);
    base16_encode_update(digits, size, digest);
    return memcmp(digits, checksum->expected, 2 * size) == 0;
}
