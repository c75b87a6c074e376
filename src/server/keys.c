#include "server/keys.h"

#include <ctype.h>
#include <errno.h>
#include <nettle/memops.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/utf8.h"

enum { MAX_FILE_BYTES = 1 << 20 };

static void digest_of(Slice key, uint8_t digest[SHA256_DIGEST_SIZE]) {
    struct sha256_ctx context;
    sha256_init(&context);
    sha256_update(&context, key.length, (const uint8_t *)key.data);
    sha256_digest(&context, SHA256_DIGEST_SIZE, digest);
}

static bool add_key(Keys *keys, Slice key, Error *err) {
    for (size_t i = 0; i < key.length; i++)
        if (iscntrl((unsigned char)key.data[i]))
            return FAIL(err, ERROR_INVALID, "a key holds a control character; keys are plain UTF-8 text");
    if (!ARRAY_RESERVE(keys->digests, keys->capacity, keys->count + 1))
        return FAIL_MEMORY(err);
    digest_of(key, keys->digests[keys->count++]);
    return true;
}

static bool add_all(Keys *keys, Slice text, char separator, Error *err) {
    const size_t before = keys->count;
    for (const char *at = text.data, *end = at + text.length; at < end;) {
        const char *stop = memchr(at, separator, (size_t)(end - at)) ?: end;
        const Slice key = slice_trim((Slice){at, (size_t)(stop - at)});
        const bool is_comment = separator == '\n' && key.length && key.data[0] == '#';
        if (key.length && !is_comment && !add_key(keys, key, err))
            return false;
        at = stop + (stop < end);
    }
    return keys->count > before || FAIL(err, ERROR_INVALID, "holds no key");
}

bool keys_add_list(Keys *keys, const char *comma_separated, Error *err) {
    return add_all(keys, slice_of(comma_separated), ',', err);
}

// Through stdio, since a secret often comes down a pipe.
static bool read_secret(const char *path, Buffer *out, Error *err) {
    char *bytes = buffer_extend(out, MAX_FILE_BYTES + 1);
    if (!bytes)
        return FAIL_MEMORY(err);
    FILE *file = fopen(path, "re");
    if (!file)
        return FAIL(err, ERROR_IO, "%s", strerror(errno));
    buffer_truncate(out, fread(bytes, 1, MAX_FILE_BYTES + 1, file));
    const bool ok = !ferror(file) || FAIL(err, ERROR_IO, "%s", strerror(errno));
    fclose(file);
    return ok &&
           (out->length <= MAX_FILE_BYTES || FAIL(err, ERROR_LIMIT, "is larger than %d MiB", MAX_FILE_BYTES >> 20));
}

bool keys_add_file(Keys *keys, const char *path, Error *err) {
    Buffer text = {0};
    bool ok = read_secret(path, &text, err);
    if (ok) {
        const size_t mark = utf8_mark_length(text.data, text.length);
        ok = add_all(keys, (Slice){text.data + mark, text.length - mark}, '\n', err);
    }
    buffer_free(&text);
    return ok || FAIL_IN(err, "%s", path);
}

bool keys_contain(const Keys *keys, const char *offered) {
    uint8_t digest[SHA256_DIGEST_SIZE];
    digest_of(slice_trim(slice_of(offered)), digest);
    int found = 0;
    for (size_t i = 0; i < keys->count; i++)
        found |= memeql_sec(digest, keys->digests[i], sizeof digest);
    return found;
}

void keys_free(Keys *keys) {
    free(keys->digests);
}
