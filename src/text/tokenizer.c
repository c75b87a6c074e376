// Text to tokens: cut out added tokens, then normalise, split and merge each stretch between them.
#include "text/tokenizer.h"

#include "base/utf8.h"
#include "text/tokenizer/load.h"
#include "text/tokenizer/nfc.h"

enum { MAX_TEXT_BYTES = 256 << 20 }; // NFC may triple it, and positions in a piece are 32 bits wide

typedef struct {
    const Tokenizer *tokenizer;
    TokenList *out;
    Buffer normalized;
    MergeScratch scratch;
} Encoder;

static bool append_token(TokenList *list, int32_t token, Error *err) {
    if (!ARRAY_RESERVE(list->ids, list->capacity, list->count + 1))
        return FAIL_MEMORY(err);
    list->ids[list->count++] = token;
    return true;
}

static bool encode_piece(void *user, Slice piece, Error *err) {
    Encoder *encoder = user;
    const Tokenizer *tokenizer = encoder->tokenizer;
    if (token_list_overflows(encoder->out))
        return false; // stops the splitter; it is no failure
    const int32_t whole = tokenizer->ignores_merges ? vocabulary_find(&tokenizer->vocabulary, piece) : NO_TOKEN;
    if (whole != NO_TOKEN)
        return append_token(encoder->out, whole, err);
    return merges_apply(&tokenizer->merges, piece, &encoder->scratch, encoder->out) || FAIL_MEMORY(err);
}

static bool encode_stretch(Encoder *encoder, Slice text, Error *err) {
    if (!text.length)
        return true;
    if (encoder->tokenizer->normalizes) {
        buffer_truncate(&encoder->normalized, 0);
        if (!nfc_append(&encoder->normalized, text))
            return FAIL_MEMORY(err);
        text = (Slice){encoder->normalized.data, encoder->normalized.length};
    }
    return splitter_run(&encoder->tokenizer->splitter, text, encode_piece, encoder, err);
}

bool tokenizer_encode(const Tokenizer *tokenizer, Slice text, const uint8_t *origins, TokenList *out, Error *err) {
    if (text.length > MAX_TEXT_BYTES)
        return FAIL(err, ERROR_LIMIT, "the text is longer than the limit of %d MiB", MAX_TEXT_BYTES >> 20);
    const size_t valid = utf8_valid_length(text.data, text.length);
    if (valid < text.length)
        return FAIL(err, ERROR_INVALID, "the text is not valid UTF-8 at byte %zu", valid);
    Encoder encoder = {.tokenizer = tokenizer, .out = out};
    bool ok = true;
    for (size_t at = 0; ok && at < text.length && !token_list_overflows(out);) {
        const AddedMatch match = added_next(&tokenizer->added, text, origins, at);
        ok = encode_stretch(&encoder, (Slice){text.data + at, match.start - at}, err) &&
             (match.token == NO_TOKEN || append_token(out, match.token, err));
        at = match.end;
    }
    buffer_free(&encoder.normalized);
    merge_scratch_free(&encoder.scratch);
    return ok || token_list_overflows(out);
}

int tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->vocabulary.size;
}

Slice tokenizer_bytes(const Tokenizer *tokenizer, int32_t token) {
    return vocabulary_bytes(&tokenizer->vocabulary, token);
}

TokenKind tokenizer_kind(const Tokenizer *tokenizer, int32_t token) {
    return vocabulary_kind(&tokenizer->vocabulary, token);
}

int32_t tokenizer_find_added(const Tokenizer *tokenizer, const char *text) {
    return added_find(&tokenizer->added, slice_of(text));
}

int32_t tokenizer_bos(const Tokenizer *tokenizer) {
    return tokenizer->bos;
}

int32_t tokenizer_eos(const Tokenizer *tokenizer) {
    return tokenizer->eos;
}

int32_t tokenizer_closing(const Tokenizer *tokenizer) {
    return tokenizer->closing;
}

bool tokenizer_adds_bos(const Tokenizer *tokenizer) {
    return tokenizer->adds_bos && tokenizer->bos != NO_TOKEN;
}

bool tokenizer_is_stop(const Tokenizer *tokenizer, int32_t token) {
    return tokenizer_kind(tokenizer, token) != TOKEN_UNUSED && tokenizer->vocabulary.entries[token].stops;
}
