#include "text/grammar/token_index.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/sizes.h"

// Outside ASCII, without white space and line ends, so that \S and . hold them all.
// clang-format off
#define WIDE {0xA1, 0x167F}, {0x1681, 0x1FFF}, {0x3001, 0xD7FF}, {0xE000, 0xFEFE}, {0xFF00, LAST_CHARACTER}
// clang-format on
#define LETTERS {'A', 'Z'}, {'a', 'z'}
#define ALPHABET(...) {(const CharRange[]){__VA_ARGS__}, sizeof((CharRange[]){__VA_ARGS__}) / sizeof(CharRange)}

// A token is in the group of the first alphabet that holds it.
static const Alphabet ALPHABETS[TOKEN_GROUPS] = {
    ALPHABET({'a', 'z'}),
    ALPHABET(LETTERS),
    ALPHABET({' ', ' '}, LETTERS),
    ALPHABET(LETTERS, WIDE),
    ALPHABET({' ', ' '}, LETTERS, WIDE),
    ALPHABET({' ', '!'}, {'#', '['}, {']', 0x2027}, {0x202A, 0xD7FF}, {0xE000, LAST_CHARACTER}),
};

typedef struct {
    Slice text;
    int32_t token;
    uint8_t group, characters;
} Entry;

static bool holds(Alphabet alphabet, int32_t character) {
    for (size_t i = 0; i < alphabet.count && alphabet.ranges[i].first <= character; i++)
        if (character <= alphabet.ranges[i].last)
            return true;
    return false;
}

static Entry classify(int32_t token, Slice text) {
    unsigned groups = (1 << (TOKEN_GROUPS - 1)) - 1;
    int characters = 0;
    for (size_t at = 0; groups && at < text.length; characters++) {
        int32_t character; // negative in a broken one, which no alphabet holds
        at += utf8proc_iterate((const uint8_t *)text.data + at, text.length - at, &character);
        for (int group = 0; group < TOKEN_GROUPS - 1; group++)
            if (groups >> group & 1 && !holds(ALPHABETS[group], character))
                groups &= ~(1U << group);
    }
    if (!groups || characters >= UINT8_MAX)
        return (Entry){text, token, TOKEN_GROUPS - 1, UINT8_MAX};
    return (Entry){text, token, __builtin_ctz(groups), characters};
}

static int compare_entries(const void *a, const void *b) {
    const Entry *x = a, *y = b;
    if (x->group != y->group)
        return x->group - y->group;
    const int order = memcmp(x->text.data, y->text.data, MIN(x->text.length, y->text.length));
    return order ? order : (int)x->text.length - (int)y->text.length;
}

// How many of its nodes an entry shares with the one before. It never shares its last, so twins each have their own.
static size_t shared_length(const Entry *entries, size_t i) {
    size_t length = 0;
    while (i && length + 1 < entries[i].text.length && length < entries[i - 1].text.length &&
           entries[i].text.data[length] == entries[i - 1].text.data[length])
        length++;
    return length;
}

static bool build_trie(TokenGroup *group, const Entry *entries, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += entries[i].text.length - shared_length(entries, i);
    TrieNode *nodes = group->nodes = calloc(total + 1, sizeof *nodes);
    if (!nodes)
        return false;
    int32_t path[MAX_TOKEN_BYTES] = {0};
    for (size_t i = 0; i < count; i++) {
        const Entry *entry = &entries[i];
        for (size_t depth = shared_length(entries, i); depth < entry->text.length; depth++) {
            path[depth] = group->node_count++;
            nodes[path[depth]] = (TrieNode){.byte = entry->text.data[depth], .depth = depth, .token = NO_TOKEN};
        }
        ASSUME(group->node_count > 0);
        nodes[group->node_count - 1].token = entry->token;
        for (size_t depth = 0; depth < entry->text.length; depth++) {
            nodes[path[depth]].skip = group->node_count;
            nodes[path[depth]].longest = MAX(nodes[path[depth]].longest, entry->characters);
        }
        group->longest = MAX(group->longest, entry->characters);
    }
    return true;
}

static bool build_masks(TokenGroup *group, const Entry *entries, size_t count, size_t words) {
    group->masks = calloc((SHORT_TOKEN + 1) * words, sizeof *group->masks);
    if (!group->masks)
        return false;
    for (const Entry *entry = entries; entry < entries + count; entry++)
        group->masks[MIN(entry->characters - 1, SHORT_TOKEN) * words + entry->token / 64] |= 1ULL << entry->token % 64;
    for (size_t i = words; i < (SHORT_TOKEN + 1) * words; i++)
        group->masks[i] |= group->masks[i - words];
    return true;
}

static bool mark_controls(TokenIndex *index) {
    const Tokenizer *tokenizer = index->tokenizer;
    index->control_starts = calloc((size_t)tokenizer_size(tokenizer), sizeof *index->control_starts);
    for (int32_t token = 0; index->control_starts && token < tokenizer_size(tokenizer); token++)
        if (tokenizer_kind(tokenizer, token) == TOKEN_CONTROL) {
            const Slice spelling = tokenizer_bytes(tokenizer, token);
            index->control_starts[token] = (uint32_t)index->controls.length;
            buffer_append_string(&index->controls, CONTROL_MARK_TEXT);
            buffer_append(&index->controls, spelling.data, spelling.length);
        }
    return index->control_starts && !index->controls.failed;
}

static bool build(TokenIndex *index, Entry *entries) {
    size_t count = 0;
    for (int32_t token = 0; token < tokenizer_size(index->tokenizer); token++) {
        const Slice text = token_index_text(index, token);
        if (text.length)
            entries[count++] = classify(token, text);
        index->longest = MAX(index->longest, (int)text.length);
        if (!tokenizer_is_stop(index->tokenizer, token))
            continue;
        if (!ARRAY_RESERVE(index->stops.ids, index->stops.capacity, index->stops.count + 1))
            return false;
        index->stops.ids[index->stops.count++] = token;
    }
    qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t number = 0, first = 0, end = 0; number < TOKEN_GROUPS; number++, first = end) {
        TokenGroup *group = &index->groups[number];
        group->alphabet = ALPHABETS[number];
        while (end < count && entries[end].group == number)
            end++;
        if (!build_trie(group, entries + first, end - first) ||
            (group->alphabet.count && !build_masks(group, entries + first, end - first, index->mask_words)))
            return false;
    }
    return true;
}

TokenIndex *token_index_new(const Tokenizer *tokenizer, Error *err) {
    const size_t size = tokenizer_size(tokenizer);
    TokenIndex *index = malloc(sizeof *index);
    Entry *entries = calloc(size, sizeof *entries);
    if (index)
        *index = (TokenIndex){.tokenizer = tokenizer, .mask_words = DIVIDE_UP(size, 64)};
    if (!index || !entries || !mark_controls(index) || !build(index, entries)) {
        token_index_free(index);
        index = NULL;
        error_out_of_memory(err);
    }
    free(entries);
    return index;
}

void token_index_free(TokenIndex *index) {
    if (!index)
        return;
    for (int i = 0; i < TOKEN_GROUPS; i++) {
        free(index->groups[i].nodes);
        free(index->groups[i].masks);
    }
    free(index->stops.ids);
    buffer_free(&index->controls);
    free(index->control_starts);
    free(index);
}

Slice token_index_text(const TokenIndex *index, int32_t token) {
    const TokenKind kind = tokenizer_kind(index->tokenizer, token);
    const Slice text = tokenizer_bytes(index->tokenizer, token);
    if (kind == TOKEN_UNUSED || tokenizer_is_stop(index->tokenizer, token))
        return slice_of("");
    if (kind == TOKEN_CONTROL && text.length < MAX_TOKEN_BYTES)
        return (Slice){index->controls.data + index->control_starts[token], text.length + 1};
    const bool is_text = kind != TOKEN_CONTROL && !memchr(text.data, CONTROL_MARK, text.length);
    return is_text && text.length <= MAX_TOKEN_BYTES ? text : slice_of("");
}
