#include "text/tokenizer/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/sizes.h"

_Static_assert(MAX_VOCABULARY <= (1ULL << 32) / MAX_TOKEN_BYTES, "offsets are 32 bits wide");

// Printable Latin-1 stands for itself. The other 68 bytes take the code points from U+0100 up, in order.
static int alphabet_byte(int32_t point) {
    if (point <= 0xff)
        return (point > ' ' && point < 0x7f) || (point > 0xa0 && point != 0xad) ? point : -1;
    if (point <= 0x120)
        return point - 0x100;
    if (point <= 0x142)
        return point - 0x121 + 0x7f;
    return point == 0x143 ? 0xad : -1;
}

size_t alphabet_decode(Slice spelling, char *out) {
    size_t length = 0;
    for (size_t at = 0; at < spelling.length;) {
        int32_t point;
        const utf8proc_ssize_t size =
            utf8proc_iterate((const uint8_t *)spelling.data + at, (utf8proc_ssize_t)(spelling.length - at), &point);
        const int byte = size < 0 ? -1 : alphabet_byte(point);
        if (byte < 0 || length == MAX_TOKEN_BYTES)
            return 0;
        out[length++] = (char)byte;
        at += (size_t)size;
    }
    return length;
}

bool vocabulary_init(Vocabulary *vocabulary, int rows, Error *err) {
    const size_t slot_count = slot_count_for((size_t)rows);
    *vocabulary = (Vocabulary){.entries = malloc((size_t)rows * sizeof(TokenEntry)),
                               .rows = rows,
                               .slots = malloc(slot_count * sizeof(int32_t)),
                               .slot_mask = slot_count - 1};
    if (!vocabulary->entries || !vocabulary->slots)
        return FAIL_MEMORY(err);
    for (int id = 0; id < rows; id++)
        vocabulary->entries[id] = (TokenEntry){.kind = TOKEN_UNUSED};
    for (size_t i = 0; i < slot_count; i++)
        vocabulary->slots[i] = NO_TOKEN;
    return true;
}

void vocabulary_free(Vocabulary *vocabulary) {
    free(vocabulary->entries);
    free(vocabulary->slots);
    buffer_free(&vocabulary->text);
}

// The slot that holds the token with these bytes, or the empty one where it belongs.
static int32_t *find_slot(const Vocabulary *vocabulary, Slice bytes) {
    uint64_t hash = 0xcbf29ce484222325; // FNV-1a
    for (size_t i = 0; i < bytes.length; i++)
        hash = (hash ^ (uint8_t)bytes.data[i]) * 0x100000001b3;
    for (size_t at = hash ^ (hash >> 32);; at++) {
        int32_t *slot = &vocabulary->slots[at & vocabulary->slot_mask];
        if (*slot == NO_TOKEN)
            return slot;
        const TokenEntry *entry = &vocabulary->entries[*slot];
        if (entry->length == bytes.length &&
            memcmp(vocabulary->text.data + entry->offset, bytes.data, bytes.length) == 0)
            return slot;
    }
}

static bool store(Vocabulary *vocabulary, int32_t id, TokenKind kind, Slice bytes, Error *err) {
    if (bytes.length > MAX_TOKEN_BYTES)
        return FAIL(err, ERROR_LIMIT, "token %d is longer than the limit of %d bytes", id, MAX_TOKEN_BYTES);
    vocabulary->entries[id] =
        (TokenEntry){.offset = (uint32_t)vocabulary->text.length, .length = (uint16_t)bytes.length, .kind = kind};
    vocabulary->size = MAX(vocabulary->size, id + 1);
    buffer_append(&vocabulary->text, bytes.data, bytes.length);
    return !vocabulary->text.failed || FAIL_MEMORY(err);
}

bool vocabulary_add(Vocabulary *vocabulary, int64_t id, TokenKind kind, Slice spelling, Error *err) {
    if (id < 0 || id >= vocabulary->rows)
        return FAIL(err, ERROR_BAD_FILE, "token '%.*s' has id %" PRId64 ", outside the model's vocabulary of %d",
                    QUOTED(spelling), id, vocabulary->rows);
    if (vocabulary_kind(vocabulary, id) != TOKEN_UNUSED)
        return FAIL(err, ERROR_BAD_FILE, "token '%.*s' has id %" PRId64 ", which another token has too",
                    QUOTED(spelling), id);
    char decoded[MAX_TOKEN_BYTES];
    const Slice bytes = {decoded, kind == TOKEN_TEXT ? alphabet_decode(spelling, decoded) : 0};
    if (!bytes.length) // added, or outside the alphabet: no text merges into it, and it reads as it is written
        return store(vocabulary, (int32_t)id, kind, spelling, err);
    int32_t *slot = find_slot(vocabulary, bytes);
    if (*slot != NO_TOKEN)
        return FAIL(err, ERROR_BAD_FILE, "token '%.*s' is listed twice", QUOTED(spelling));
    *slot = (int32_t)id;
    return store(vocabulary, (int32_t)id, kind, bytes, err);
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Slice bytes) {
    return bytes.length <= MAX_TOKEN_BYTES ? *find_slot(vocabulary, bytes) : NO_TOKEN;
}

int32_t vocabulary_find_spelled(const Vocabulary *vocabulary, Slice spelling) {
    char decoded[MAX_TOKEN_BYTES];
    return vocabulary_find(vocabulary, (Slice){decoded, alphabet_decode(spelling, decoded)});
}

TokenKind vocabulary_kind(const Vocabulary *vocabulary, int64_t id) {
    return id >= 0 && id < vocabulary->size ? vocabulary->entries[id].kind : TOKEN_UNUSED;
}

Slice vocabulary_bytes(const Vocabulary *vocabulary, int64_t id) {
    if (vocabulary_kind(vocabulary, id) == TOKEN_UNUSED)
        return slice_of("");
    return (Slice){vocabulary->text.data + vocabulary->entries[id].offset, vocabulary->entries[id].length};
}

void vocabulary_spell(const Vocabulary *vocabulary, int32_t id, Buffer *out) {
    const Slice bytes = vocabulary_bytes(vocabulary, id);
    if (vocabulary_find(vocabulary, bytes) != id) {
        buffer_append(out, bytes.data, bytes.length);
        return;
    }
    for (size_t i = 0; i < bytes.length; i++) {
        const uint8_t byte = (uint8_t)bytes.data[i];
        int32_t point = alphabet_byte(byte) == byte ? byte : 0x100;
        while (alphabet_byte(point) != byte)
            point++;
        uint8_t encoded[4];
        buffer_append(out, encoded, (size_t)utf8proc_encode_char(point, encoded));
    }
}
