#include "server/http/keys.h"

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

static Owner owner_of(Slice key) {
    Owner owner;
    struct sha256_ctx context;
    sha256_init(&context);
    sha256_update(&context, key.length, (const uint8_t *)key.data);
    sha256_digest(&context, sizeof owner.digest, owner.digest);
    return owner;
}

static bool add_key(Keys *keys, Slice key, Error *err) {
    for (size_t i = 0; i < key.length; i++)
        if (iscntrl((unsigned char)key.data[i]))
            return FAIL(err, ERROR_INVALID, "a key holds a control character; keys are plain UTF-8 text");
    if (!ARRAY_RESERVE(keys->owners, keys->capacity, keys->count + 1))
        return FAIL_MEMORY(err);
    keys->owners[keys->count++] = owner_of(key);
    return true;
}

// A comment starts at a # that opens the line or follows white space. A line that may be meant as several keys is not
// split, since that would make each part of one key a key.
static bool add_line(Keys *keys, Slice line, Error *err) {
    const size_t mark = utf8_mark_length(line.data, line.length); // on any line, since files are often joined
    line = (Slice){line.data + mark, line.length - mark};
    size_t end = 0;
    while (end < line.length && (line.data[end] != '#' || (end && !is_white_space(line.data[end - 1]))))
        end++;
    const Slice key = slice_trim((Slice){line.data, end});
    if (memchr(key.data, ',', key.length) || memchr(key.data, ' ', key.length) || memchr(key.data, '\t', key.length))
        return FAIL(err, ERROR_INVALID,
                    "a line holds a comma or a space; give one key on each, and start a comment with ' #'");
    return !key.length || add_key(keys, key, err);
}

typedef bool AddItem(Keys *keys, Slice item, Error *err);

static bool add_all(Keys *keys, Slice text, char separator, AddItem *add_item, Error *err) {
    const size_t before = keys->count;
    for (const char *at = text.data, *end = at + text.length; at < end;) {
        const char *stop = memchr(at, separator, (size_t)(end - at)) ?: end;
        const Slice item = slice_trim((Slice){at, (size_t)(stop - at)});
        if (item.length && !add_item(keys, item, err))
            return false;
        at = stop + (stop < end);
    }
    return keys->count > before || FAIL(err, ERROR_INVALID, "holds no key");
}

bool keys_add_list(Keys *keys, const char *comma_separated, Error *err) {
    return add_all(keys, slice_of(comma_separated), ',', add_key, err);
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
    const bool ok = read_secret(path, &text, err) && add_all(keys, slice_of_buffer(&text), '\n', add_line, err);
    buffer_free(&text);
    return ok || FAIL_IN(err, "%s", path);
}

bool keys_find(const Keys *keys, const char *offered, Owner *owner) {
    const Owner claimed = owner_of(slice_trim(slice_of(offered)));
    int found = 0;
    for (size_t i = 0; i < keys->count; i++)
        found |= memeql_sec(&claimed, &keys->owners[i], sizeof claimed);
    if (found)
        *owner = claimed;
    return found;
}

void keys_free(Keys *keys) {
    free(keys->owners);
}
