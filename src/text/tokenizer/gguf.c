// Reads and writes what the tokenizer.ggml keys of every kind have: the tokens, their types and the special ids.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/tokenizer/model.h"

// The values of token_type.
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED, TYPE_BYTE };

bool require_key(const Gguf *gguf, const char *key, Error *err) {
    return gguf_has(gguf, key) || FAIL(err, ERROR_BAD_FILE, "%s is missing", key);
}

static bool choose_model(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    Slice name = slice_of("");
    if (!require_key(gguf, KEY("model"), err) || !gguf_string(gguf, KEY("model"), &name, err))
        return false;
    for (const TokenizerModel *const *model = TOKENIZER_MODELS; *model; model++)
        if (slice_equals(name, (*model)->gguf_model))
            return tokenizer_set_model(tokenizer, *model, err);
    return FAIL(err, ERROR_UNSUPPORTED, "model '%.*s' is not supported", QUOTED(name));
}

// Older files give padding rows the type of added tokens.
static bool is_named_as_padding(int64_t id, Slice text) {
    char name[32];
    snprintf(name, sizeof name, "[PAD%" PRId64 "]", id);
    return slice_equals(text, name);
}

static bool read_user_defined(Tokenizer *tokenizer, int64_t id, Slice text, Error *err) {
    const char *prefix = tokenizer->model->gguf_added_prefix;
    if (prefix && slice_starts_with(text, prefix))
        text = (Slice){text.data + strlen(prefix), text.length - strlen(prefix)};
    return tokenizer_add_added(tokenizer, &(AddedToken){id, text, .normalized = true}, err);
}

static bool read_token(Tokenizer *tokenizer, int64_t id, Slice text, int64_t type, Error *err) {
    switch (type == TYPE_NORMAL && is_turn_delimiter(text) ? TYPE_CONTROL : type) {
    case TYPE_NORMAL:
    case TYPE_BYTE:
        return tokenizer_add_piece(tokenizer, id, text, tokenizer->model->decode_gguf, err);
    case TYPE_UNKNOWN:
    case TYPE_CONTROL:
        return is_named_as_padding(id, text) ||
               tokenizer_add_added(tokenizer, &(AddedToken){id, text, .special = true}, err);
    case TYPE_USER_DEFINED:
        return is_named_as_padding(id, text) || read_user_defined(tokenizer, id, text, err);
    case TYPE_UNUSED:
        return true;
    default:
        return FAIL(err, ERROR_BAD_FILE, "token %" PRId64 " has the unknown type %" PRId64, id, type);
    }
}

static void prefetch_token(const Tokenizer *tokenizer, Slice text) {
    char bytes[MAX_TOKEN_BYTES];
    vocabulary_prefetch(&tokenizer->vocabulary, (Slice){bytes, tokenizer->model->decode_gguf(text, bytes)});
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
        prefetch_token(tokenizer, texts[MIN(id + INDEX_AHEAD, count - 1)]);
        ok = read_token(tokenizer, (int64_t)id, texts[id], types[id], err);
        if (types[id] == TYPE_UNKNOWN && vocabulary_kind(&tokenizer->vocabulary, (int64_t)id) != TOKEN_UNUSED)
            tokenizer->unknown = (int32_t)id;
    }
    free(texts);
    free(types);
    return ok;
}

bool read_gguf_id(const Tokenizer *tokenizer, const Gguf *gguf, const char *key, int32_t *out, Error *err) {
    int64_t id = *out;
    if (!gguf_integer(gguf, key, &id, err))
        return false;
    if (id != NO_TOKEN && vocabulary_kind(&tokenizer->vocabulary, id) == TOKEN_UNUSED)
        return FAIL(err, ERROR_BAD_FILE, "%s is %" PRId64 ", which is not in the vocabulary", key, id);
    *out = (int32_t)id;
    return true;
}

bool read_gguf_framing(Tokenizer *tokenizer, const Gguf *gguf, bool adds_bos, bool adds_eos, Error *err) {
    if (!gguf_bool(gguf, KEY("add_bos_token"), &adds_bos, err) ||
        !gguf_bool(gguf, KEY("add_eos_token"), &adds_eos, err))
        return false;
    tokenizer->adds_bos = adds_bos;
    tokenizer->closing = adds_eos ? tokenizer->eos : NO_TOKEN;
    return true;
}

bool read_gguf_scores(const Tokenizer *tokenizer, const Gguf *gguf, float **out, Error *err) {
    size_t count;
    if (!require_key(gguf, KEY("scores"), err) || !gguf_floats(gguf, KEY("scores"), out, &count, err))
        return false;
    return (count && count >= (size_t)tokenizer_size(tokenizer)) ||
           FAIL(err, ERROR_BAD_FILE, "there are %d tokens but %zu scores", tokenizer_size(tokenizer), count);
}

static bool read_special_ids(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    int32_t end_of_turn = NO_TOKEN, end_of_message = NO_TOKEN;
    int64_t *stops = NULL;
    size_t stop_count = 0;
    if (!read_gguf_id(tokenizer, gguf, KEY("bos_token_id"), &tokenizer->bos, err) ||
        !read_gguf_id(tokenizer, gguf, KEY("eos_token_id"), &tokenizer->eos, err) ||
        !read_gguf_id(tokenizer, gguf, KEY("eot_token_id"), &end_of_turn, err) ||
        !read_gguf_id(tokenizer, gguf, KEY("eom_token_id"), &end_of_message, err) ||
        !gguf_integers(gguf, KEY("eos_token_ids"), &stops, &stop_count, err)) // Ollama's
        return false;
    for (size_t i = 0; i < stop_count; i++)
        tokenizer_add_stop(tokenizer, stops[i]);
    free(stops);
    tokenizer_add_stop(tokenizer, end_of_turn);
    tokenizer_add_stop(tokenizer, end_of_message);
    return true;
}

// Words are sought in normalised text, as SentencePiece seeks its user-defined pieces. Those are spelled as they stand
// there. A kind with a prefix for added tokens has them as users write them, behind the space that the prefix became.
static bool index_words(Tokenizer *tokenizer, Error *err) {
    for (int id = 0; id < tokenizer_size(tokenizer); id++) {
        if (tokenizer->vocabulary.entries[id].form != FORM_WORD)
            continue;
        const bool is_as_written = tokenizer->model->gguf_added_prefix;
        const Slice bytes = tokenizer_bytes(tokenizer, id);
        if (!tokenizer_index_word(tokenizer, id, is_as_written ? slice_trim(bytes) : bytes, is_as_written, err))
            return false;
    }
    return true;
}

bool tokenizer_read_gguf(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    return (choose_model(tokenizer, gguf, err) && require_key(gguf, KEY("tokens"), err) &&
            read_tokens(tokenizer, gguf, err) && read_special_ids(tokenizer, gguf, err) &&
            tokenizer->model->read_gguf(tokenizer, gguf, err) && index_words(tokenizer, err)) ||
           FAIL_IN(err, "the GGUF file's tokenizer");
}

// Writing.

static int32_t type_of(const Tokenizer *tokenizer, int32_t id) {
    static const int32_t TEXT_TYPES[] = {[FORM_VERBATIM] = TYPE_NORMAL,
                                         [FORM_PIECE] = TYPE_NORMAL,
                                         [FORM_BYTE] = TYPE_BYTE,
                                         [FORM_WORD] = TYPE_USER_DEFINED};
    switch (tokenizer_kind(tokenizer, id)) {
    case TOKEN_TEXT:
        return TEXT_TYPES[tokenizer->vocabulary.entries[id].form];
    case TOKEN_MARKER:
        return TYPE_USER_DEFINED;
    case TOKEN_CONTROL:
        return id == tokenizer->unknown ? TYPE_UNKNOWN : TYPE_CONTROL;
    default:
        return TYPE_UNUSED;
    }
}

static void spell(const Tokenizer *tokenizer, int32_t id, Buffer *out) {
    const TokenEntry *entry = &tokenizer->vocabulary.entries[id];
    const char *added_prefix = tokenizer->model->gguf_added_prefix;
    const Slice bytes = tokenizer_bytes(tokenizer, id);
    if (entry->kind == TOKEN_UNUSED) {
        buffer_printf(out, "[PAD%d]", id);
    } else if (entry->form == FORM_BYTE) {
        buffer_printf(out, "<0x%02X>", (uint8_t)bytes.data[0]);
    } else if (entry->form == FORM_PIECE || (entry->form == FORM_WORD && added_prefix)) {
        tokenizer->model->spell_gguf(bytes, out);
    } else {
        buffer_append_string(out, entry->kind == TOKEN_MARKER && added_prefix ? added_prefix : "");
        buffer_append(out, bytes.data, bytes.length);
    }
}

static bool put_vocabulary(const Tokenizer *tokenizer, GgufWriter *writer, Error *err) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    for (int id = 0; id < vocabulary->size; id++) // lstrip is let go: published files have it only on <mask>
        if (vocabulary->entries[id].rstrip)
            return FAIL(err, ERROR_UNSUPPORTED, "a GGUF cannot describe rstrip on added token '%.*s'",
                        QUOTED(vocabulary_bytes(vocabulary, id)));
    Buffer spelling = {0};
    gguf_put_array(writer, KEY_PREFIX, "tokens", GGUF_STRING, vocabulary->rows);
    for (int id = 0; id < vocabulary->rows; id++) {
        buffer_truncate(&spelling, 0);
        spell(tokenizer, id, &spelling);
        gguf_put_text_item(writer, slice_of_buffer(&spelling));
    }
    gguf_put_array(writer, KEY_PREFIX, "token_type", GGUF_INT32, vocabulary->rows);
    for (int id = 0; id < vocabulary->rows; id++)
        gguf_put_integer_item(writer, type_of(tokenizer, id));
    const bool ok = !spelling.failed || FAIL_MEMORY(err);
    buffer_free(&spelling);
    return ok;
}

// A GGUF has three keys for the ends of a reply. Those that readers find by their text need none. Only the first can
// be the token that closes a text.
static void put_stops(const Tokenizer *tokenizer, GgufWriter *writer) {
    static const char *const KEYS[] = {"eos_token_id", "eot_token_id", "eom_token_id"};
    const int32_t eos = tokenizer->closing == NO_TOKEN ? tokenizer->eos : tokenizer->closing;
    size_t used = 0;
    if (eos != NO_TOKEN)
        gguf_put_integer(writer, KEY_PREFIX, KEYS[used++], eos);
    for (int id = 0; id < tokenizer_size(tokenizer) && used < COUNT_OF(KEYS); id++)
        if (id != eos && tokenizer_is_stop(tokenizer, id) && !(used && tokenizer_stops_by_text(tokenizer, id)))
            gguf_put_integer(writer, KEY_PREFIX, KEYS[used++], id);
    if (tokenizer->closing != NO_TOKEN)
        gguf_put_bool(writer, KEY_PREFIX, "add_eos_token", true);
}

bool tokenizer_put_gguf(const Tokenizer *tokenizer, GgufWriter *writer, Error *err) {
    gguf_put_string(writer, KEY_PREFIX, "model", tokenizer->model->gguf_model);
    if (!put_vocabulary(tokenizer, writer, err) || !tokenizer->model->save(tokenizer, writer, err))
        return false;
    if (tokenizer->unknown != NO_TOKEN)
        gguf_put_integer(writer, KEY_PREFIX, "unknown_token_id", tokenizer->unknown);
    if (tokenizer->bos != NO_TOKEN)
        gguf_put_integer(writer, KEY_PREFIX, "bos_token_id", tokenizer->bos);
    gguf_put_bool(writer, KEY_PREFIX, "add_bos_token", tokenizer_adds_bos(tokenizer));
    put_stops(tokenizer, writer);
    return true;
}
