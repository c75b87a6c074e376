// Builds a tokenizer: the rules that hold for both kinds of file.
#include "text/tokenizer/load.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

// Files name one end of a reply where the model knows several.
static const char *const STOP_TEXTS[] = {"<|im_end|>",      "<|endoftext|>", "<|eot_id|>",    "<|eom_id|>",
                                         "<|end_of_text|>", "<|file_sep|>",  "<|repo_name|>", "<|fim_pad|>"};

// Qwen leaves <|fim_prefix|> and its like unflagged in tokenizer.json, while its GGUF files have them as control.
static bool looks_like_control(Slice text) {
    return text.length >= 4 && memcmp(text.data, "<|", 2) == 0 && memcmp(text.data + text.length - 2, "|>", 2) == 0;
}

bool load_added_token(Tokenizer *tokenizer, int64_t id, Slice text, bool special, Error *err) {
    const TokenKind kind = special || looks_like_control(text) ? TOKEN_CONTROL : TOKEN_MARKER;
    return vocabulary_add(&tokenizer->vocabulary, id, kind, text, err) &&
           added_insert(&tokenizer->added, text, (int32_t)id, kind, err);
}

bool load_begin_merges(Tokenizer *tokenizer, size_t count, Error *err) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    for (int id = 0; id < vocabulary->size; id++) {
        const Slice text = vocabulary_bytes(vocabulary, id);
        char decoded[MAX_TOKEN_BYTES];
        // Users' text could then hold that byte only as the added token, or not at all.
        if (vocabulary_kind(vocabulary, id) != TOKEN_TEXT && alphabet_decode(text, decoded) == 1 &&
            vocabulary_find_spelled(vocabulary, text) == NO_TOKEN)
            return FAIL(err, ERROR_UNSUPPORTED, "added token '%.*s' takes the place of a byte's token", QUOTED(text));
    }
    return merges_init(&tokenizer->merges, vocabulary, count, err);
}

bool load_merge(Tokenizer *tokenizer, Slice left, Slice right, Error *err) {
    char joined[2 * MAX_TOKEN_BYTES]; // the alphabet's characters take up to two bytes
    if (left.length + right.length > sizeof joined)
        return FAIL(err, ERROR_LIMIT, "a merge is longer than the limit of %d bytes", MAX_TOKEN_BYTES);
    memcpy(joined, left.data, left.length);
    memcpy(joined + left.length, right.data, right.length);
    const Slice parts[] = {left, right, {joined, left.length + right.length}};
    int32_t ids[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        ids[i] = vocabulary_find_spelled(&tokenizer->vocabulary, parts[i]);
        if (ids[i] == NO_TOKEN) // a merge to or from an added token is left out, so that text never merges into one
            return added_find(&tokenizer->added, parts[i]) != NO_TOKEN ||
                   FAIL(err, ERROR_BAD_FILE, "merge '%.*s %.*s' needs the token '%.*s', which is not in the vocabulary",
                        QUOTED(left), QUOTED(right), QUOTED(parts[i]));
    }
    merges_append(&tokenizer->merges, (Merge){ids[0], ids[1], ids[2]});
    return true;
}

bool load_merge_line(Tokenizer *tokenizer, Slice line, Error *err) {
    const char *space = memchr(line.data, ' ', line.length);
    if (!space)
        return FAIL(err, ERROR_BAD_FILE, "merge '%.*s' is not a pair of tokens", QUOTED(line));
    const size_t length = (size_t)(space - line.data);
    return load_merge(tokenizer, (Slice){line.data, length}, (Slice){space + 1, line.length - length - 1}, err);
}

void load_stop(Tokenizer *tokenizer, int64_t id) {
    if (vocabulary_kind(&tokenizer->vocabulary, id) != TOKEN_UNUSED)
        tokenizer->vocabulary.entries[id].stops = true;
}

bool load_stops_by_text(const Tokenizer *tokenizer, int32_t id) {
    for (size_t i = 0; i < COUNT_OF(STOP_TEXTS); i++)
        if (tokenizer_find_added(tokenizer, STOP_TEXTS[i]) == id)
            return true;
    return false;
}

Tokenizer *tokenizer_load(TokenizerSource source, Error *err) {
    Tokenizer *tokenizer = malloc(sizeof *tokenizer);
    if (!tokenizer) {
        error_out_of_memory(err);
        return NULL;
    }
    *tokenizer = (Tokenizer){.bos = NO_TOKEN, .eos = NO_TOKEN, .closing = NO_TOKEN};
    if (!vocabulary_init(&tokenizer->vocabulary, source.vocabulary, err) ||
        !(source.gguf ? load_from_gguf(tokenizer, source.gguf, err)
                      : load_from_folder(tokenizer, source.folder, err))) {
        tokenizer_free(tokenizer);
        return NULL;
    }
    merges_finish(&tokenizer->merges);
    load_stop(tokenizer, tokenizer->eos);
    for (size_t i = 0; i < COUNT_OF(STOP_TEXTS); i++)
        load_stop(tokenizer, tokenizer_find_added(tokenizer, STOP_TEXTS[i]));
#ifdef __GLIBC__
    malloc_trim(0); // a large tokenizer.json parses into over 100 MB of small blocks, which free() alone keeps
#endif
    return tokenizer;
}

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    vocabulary_free(&tokenizer->vocabulary);
    added_free(&tokenizer->added);
    merges_free(&tokenizer->merges);
    splitter_free(&tokenizer->splitter);
    free(tokenizer);
}
