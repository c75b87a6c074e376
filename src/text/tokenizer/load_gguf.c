// Reads a tokenizer from a GGUF file's metadata.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/tokenizer/load.h"
#include "text/tokenizer/presets.h"

#define KEY(name) "tokenizer.ggml." name

static bool require(const Gguf *gguf, const char *key, Error *err) {
    return gguf_has(gguf, key) || FAIL(err, ERROR_BAD_FILE, "%s is missing", key);
}

static bool check_model(const Gguf *gguf, Error *err) {
    Slice model = slice_of("");
    if (!require(gguf, KEY("model"), err) || !gguf_string(gguf, KEY("model"), &model, err))
        return false;
    return slice_equals(model, "gpt2") ||
           FAIL(err, ERROR_UNSUPPORTED, "model '%.*s'%s is not supported, only byte-level BPE ('gpt2')", QUOTED(model),
                slice_equals(model, "llama") ? " (SentencePiece)" : "");
}

static const Preset *find_preset(Slice name) {
    for (const Preset *preset = PRESETS; preset->names[0]; preset++)
        for (size_t i = 0; i < COUNT_OF(preset->names) && preset->names[i]; i++)
            if (slice_equals(name, preset->names[i]))
                return preset;
    return NULL;
}

// Files from before the key, and those whose converter did not know the tokenizer. Each Qwen architecture has one
// pre-tokenizer, but many models share Llama's, so Llama 3 is known by its BOS. NULL if neither tells.
static const char *implied_preset(const Tokenizer *tokenizer, Slice architecture) {
    if (slice_starts_with(architecture, "qwen"))
        return slice_starts_with(architecture, "qwen35") ? "qwen35" : "qwen2";
    return added_find(&tokenizer->added, slice_of("<|begin_of_text|>")) != NO_TOKEN ? "llama-bpe" : NULL;
}

static bool read_preset(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    Slice name = slice_of("default"), architecture = slice_of("");
    if (!gguf_string(gguf, KEY("pre"), &name, err) || !gguf_string(gguf, "general.architecture", &architecture, err))
        return false;
    const char *implied = slice_equals(name, "default") ? implied_preset(tokenizer, architecture) : NULL;
    if (implied)
        name = slice_of(implied);
    else if (!require(gguf, KEY("pre"), err))
        return false;
    const Preset *preset = find_preset(name);
    if (!preset)
        return FAIL(err, ERROR_UNSUPPORTED, "pre-tokenizer '%.*s' is not supported, only " PRESET_NAMES, QUOTED(name));
    if (!preset_fill_splitter(preset, &tokenizer->splitter, err))
        return false;
    tokenizer->normalizes = preset->normalizes;
    tokenizer->ignores_merges = preset->ignores_merges;
    tokenizer->adds_bos = preset->adds_bos;
    return true;
}

static bool read_normalizer(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    static const char *const REFUSED[] = {KEY("normalizer.lowercase"), KEY("normalizer.strip_accents")};
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        bool asked = false;
        if (!gguf_bool(gguf, REFUSED[i], &asked, err))
            return false;
        if (asked)
            return FAIL(err, ERROR_UNSUPPORTED, "%s is not supported", REFUSED[i]);
    }
    return gguf_bool(gguf, KEY("normalizer.nfc"), &tokenizer->normalizes, err);
}

// Older files give padding rows the type of added tokens.
static bool is_named_as_padding(int64_t id, Slice text) {
    char name[32];
    snprintf(name, sizeof name, "[PAD%" PRId64 "]", id);
    return slice_equals(text, name);
}

static bool read_token(Tokenizer *tokenizer, int64_t id, Slice text, int64_t type, Error *err) {
    switch (type) {
    case TYPE_NORMAL:
    case TYPE_BYTE:
        return vocabulary_add(&tokenizer->vocabulary, id, TOKEN_TEXT, text, err);
    case TYPE_UNKNOWN:
    case TYPE_CONTROL:
        return load_added_token(tokenizer, id, text, true, err);
    case TYPE_USER_DEFINED:
        return is_named_as_padding(id, text) || load_added_token(tokenizer, id, text, false, err);
    case TYPE_UNUSED:
        return true;
    default:
        return FAIL(err, ERROR_BAD_FILE, "token %" PRId64 " has the unknown type %" PRId64, id, type);
    }
}

static void prefetch_token(const Vocabulary *vocabulary, Slice text) {
    char bytes[MAX_TOKEN_BYTES];
    vocabulary_prefetch(vocabulary, (Slice){bytes, alphabet_decode(text, bytes)});
}

static bool read_tokens(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    Slice *texts = NULL;
    int64_t *types = NULL;
    size_t count = 0, type_count = 0;
    bool ok = gguf_strings(gguf, KEY("tokens"), &texts, &count, err) &&
              gguf_integers(gguf, KEY("token_type"), &types, &type_count, err);
    if (ok && count != type_count)
        ok = FAIL(err, ERROR_BAD_FILE, "there are %zu tokens but %zu token types", count, type_count);
    for (size_t id = 0; ok && id < count; id++) {
        prefetch_token(&tokenizer->vocabulary, texts[MIN(id + INDEX_AHEAD, count - 1)]);
        ok = read_token(tokenizer, (int64_t)id, texts[id], types[id], err);
    }
    free(texts);
    free(types);
    return ok;
}

static void prefetch_merge(const Vocabulary *vocabulary, Slice line) {
    const char *space = memchr(line.data, ' ', line.length);
    if (!space)
        return;
    char bytes[2 * MAX_TOKEN_BYTES];
    const size_t cut = (size_t)(space - line.data), left = alphabet_decode((Slice){line.data, cut}, bytes);
    const size_t right = alphabet_decode((Slice){space + 1, line.length - cut - 1}, bytes + left);
    vocabulary_prefetch(vocabulary, (Slice){bytes, left});
    vocabulary_prefetch(vocabulary, (Slice){bytes + left, right});
    vocabulary_prefetch(vocabulary, (Slice){bytes, left + right});
}

static bool read_merges(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    Slice *lines = NULL;
    size_t count = 0;
    bool ok = gguf_strings(gguf, KEY("merges"), &lines, &count, err) && load_begin_merges(tokenizer, count, err);
    for (size_t i = 0; ok && i < count; i++) {
        prefetch_merge(&tokenizer->vocabulary, lines[MIN(i + INDEX_AHEAD, count - 1)]);
        ok = load_merge_line(tokenizer, lines[i], err);
    }
    free(lines);
    return ok;
}

static bool read_id(const Tokenizer *tokenizer, const Gguf *gguf, const char *key, int32_t *out, Error *err) {
    int64_t id = NO_TOKEN;
    if (!gguf_integer(gguf, key, &id, err))
        return false;
    if (id != NO_TOKEN && vocabulary_kind(&tokenizer->vocabulary, id) == TOKEN_UNUSED)
        return FAIL(err, ERROR_BAD_FILE, "%s is %" PRId64 ", which is not in the vocabulary", key, id);
    *out = (int32_t)id;
    return true;
}

static bool read_special_ids(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    int32_t end_of_turn, end_of_message;
    bool adds_eos = false;
    int64_t *stops = NULL;
    size_t stop_count = 0;
    if (!read_id(tokenizer, gguf, KEY("bos_token_id"), &tokenizer->bos, err) ||
        !read_id(tokenizer, gguf, KEY("eos_token_id"), &tokenizer->eos, err) ||
        !read_id(tokenizer, gguf, KEY("eot_token_id"), &end_of_turn, err) ||
        !read_id(tokenizer, gguf, KEY("eom_token_id"), &end_of_message, err) ||
        !gguf_bool(gguf, KEY("add_bos_token"), &tokenizer->adds_bos, err) ||
        !gguf_bool(gguf, KEY("add_eos_token"), &adds_eos, err) ||
        !gguf_integers(gguf, KEY("eos_token_ids"), &stops, &stop_count, err)) // Ollama's
        return false;
    tokenizer->closing = adds_eos ? tokenizer->eos : NO_TOKEN;
    for (size_t i = 0; i < stop_count; i++)
        load_stop(tokenizer, stops[i]);
    free(stops);
    load_stop(tokenizer, end_of_turn);
    load_stop(tokenizer, end_of_message);
    return true;
}

bool load_from_gguf(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    return (check_model(gguf, err) && require(gguf, KEY("tokens"), err) && read_tokens(tokenizer, gguf, err) &&
            read_preset(tokenizer, gguf, err) && read_normalizer(tokenizer, gguf, err) &&
            require(gguf, KEY("merges"), err) && read_merges(tokenizer, gguf, err) &&
            read_special_ids(tokenizer, gguf, err)) ||
           FAIL_IN(err, "the GGUF file's tokenizer");
}
