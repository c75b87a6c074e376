// What all tokenizer kinds share: which tokens are added, which end a reply, and the path of a text through a kind.
#include "text/tokenizer.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/utf8.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/unicode.h"

const TokenizerModel *const TOKENIZER_MODELS[] = {
    &BPE_MODEL, &SENTENCEPIECE_MODEL, &WORDPIECE_MODEL, &UNIGRAM_MODEL, NULL,
};

enum { MAX_TEXT_BYTES = 256 << 20 }; // NFC may triple it, and the positions of merges are 32 bits wide

// Files name one end of a reply where the model knows several.
static const char *const STOP_TEXTS[] = {"<|im_end|>",    "<|endoftext|>",   "<|eot_id|>",
                                         "<|eom_id|>",    "<|end_of_text|>", "<|file_sep|>",
                                         "<|repo_name|>", "<|fim_pad|>",     "<end_of_turn>"};

// The HTML tags that SentencePiece vocabularies list as added tokens. `s` is left out, as <s> is many models' BOS.
static const char *const HTML_TAGS[] = {
    "a",   "b",     "bbox",  "blockquote", "body",  "caption", "code",   "div", "em", "footer", "h1",     "h2",
    "h3",  "h4",    "h5",    "h6",         "html",  "i",       "iframe", "img", "li", "span",   "strong", "sub",
    "sup", "table", "tbody", "td",         "tfoot", "th",      "thead",  "tr",  "u",  "ul"};

// Loading.

bool tokenizer_set_model(Tokenizer *tokenizer, const TokenizerModel *model, Error *err) {
    tokenizer->model = model;
    tokenizer->state = calloc(1, model->state_size);
    return tokenizer->state || FAIL_MEMORY(err);
}

bool is_turn_delimiter(Slice text) {
    return slice_equals(text, "<start_of_turn>") || slice_equals(text, "<end_of_turn>");
}

// Some tokenizer.json files leave <|fim_prefix|> and its like unflagged, while their GGUF files have them as control.
static bool looks_like_control(Slice text) {
    return (text.length >= 4 && slice_starts_with(text, "<|") && slice_ends_with(text, "|>")) ||
           is_turn_delimiter(text);
}

// Whether a chat template or a model may give the text a meaning, as with <think> and [TOOL_CALLS].
static bool looks_like_markup(Slice text) {
    if (slice_starts_with(text, "[") && slice_ends_with(text, "]"))
        return true;
    if (!slice_starts_with(text, "<") || !slice_ends_with(text, ">"))
        return false;
    const size_t opening = slice_starts_with(text, "</") ? 2 : 1;
    for (size_t i = 0; i < COUNT_OF(HTML_TAGS); i++)
        if (slice_equals((Slice){text.data + opening, text.length - opening - 1}, HTML_TAGS[i]))
            return false;
    return true;
}

static TokenKind added_kind(const Tokenizer *tokenizer, const AddedToken *token) {
    if (token->special || looks_like_control(token->text))
        return TOKEN_CONTROL;
    return tokenizer->model->has_words && !looks_like_markup(token->text) ? TOKEN_TEXT : TOKEN_MARKER;
}

bool tokenizer_index_word(Tokenizer *tokenizer, int32_t id, Slice text, bool normalizes, Error *err) {
    if (utf8_valid_length(text.data, text.length) < text.length)
        return FAIL(err, ERROR_BAD_FILE, "added token %d is not valid UTF-8", id);
    Buffer normalized = {0};
    bool ok = !normalizes || tokenizer->model->normalize(tokenizer, text, &normalized) || FAIL_MEMORY(err);
    text = normalizes ? slice_of_buffer(&normalized) : text;
    // A word may normalise to nothing, or as an earlier word did, which then keeps the text.
    if (ok && text.length && added_find(&tokenizer->normalized_words, text) == NO_TOKEN)
        ok = added_insert(&tokenizer->normalized_words, text, id, TOKEN_TEXT, err);
    buffer_free(&normalized);
    return ok;
}

bool tokenizer_add_added(Tokenizer *tokenizer, const AddedToken *token, Error *err) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    if (token->id >= vocabulary->rows) // the text-only cut of a model lacks the rows of its image tokens
        return true;
    const TokenKind kind = added_kind(tokenizer, token);
    const bool is_word = kind == TOKEN_TEXT;
    char decoded[MAX_TOKEN_BYTES];
    const size_t length = is_word ? tokenizer->model->decode_json(token->text, decoded) : 0;
    const Token stored = {token->id, token->text, length ? (Slice){decoded, length} : token->text, kind,
                          is_word ? FORM_WORD : FORM_VERBATIM};
    if (!vocabulary_add(vocabulary, &stored, err))
        return false;
    vocabulary->entries[token->id].lstrip = token->lstrip;
    vocabulary->entries[token->id].rstrip = token->rstrip;
    return (is_word && token->normalized) ||
           added_insert(&tokenizer->added, token->text, (int32_t)token->id, kind, err);
}

// The byte that <0xNN> stands for, or -1.
static int fallback_byte(Slice spelling) {
    if (spelling.length != 6 || !slice_starts_with(spelling, "<0x") || spelling.data[5] != '>')
        return -1;
    const char digits[] = {spelling.data[3], spelling.data[4], '\0'};
    return strspn(digits, "0123456789ABCDEF") == 2 ? (int)strtol(digits, NULL, 16) : -1;
}

bool tokenizer_add_piece(Tokenizer *tokenizer, int64_t id, Slice spelling, SpellingDecoder *decode, Error *err) {
    char decoded[MAX_TOKEN_BYTES];
    Token token = {id, spelling, {decoded, decode(spelling, decoded)}, TOKEN_TEXT, FORM_PIECE};
    const int byte = tokenizer->model->byte_fallback ? fallback_byte(spelling) : -1;
    if (byte >= 0) {
        decoded[0] = (char)byte;
        token.bytes.length = 1;
        token.form = FORM_BYTE;
    } else if (!token.bytes.length) {
        token.bytes = spelling;
        token.form = FORM_VERBATIM;
    }
    return vocabulary_add(&tokenizer->vocabulary, &token, err);
}

void tokenizer_add_stop(Tokenizer *tokenizer, int64_t id) {
    if (vocabulary_kind(&tokenizer->vocabulary, id) != TOKEN_UNUSED)
        tokenizer->vocabulary.entries[id].stops = true;
}

bool tokenizer_stops_by_text(const Tokenizer *tokenizer, int32_t id) {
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
    *tokenizer = (Tokenizer){.bos = NO_TOKEN, .eos = NO_TOKEN, .closing = NO_TOKEN, .unknown = NO_TOKEN};
    if (!vocabulary_init(&tokenizer->vocabulary, source.vocabulary, err) ||
        !(source.gguf ? tokenizer_read_gguf(tokenizer, source.gguf, err)
                      : tokenizer_read_folder(tokenizer, source.folder, err))) {
        tokenizer_free(tokenizer);
        return NULL;
    }
    tokenizer_add_stop(tokenizer, tokenizer->eos);
    for (size_t i = 0; i < COUNT_OF(STOP_TEXTS); i++)
        tokenizer_add_stop(tokenizer, tokenizer_find_added(tokenizer, STOP_TEXTS[i]));
#ifdef __GLIBC__
    malloc_trim(0); // a large tokenizer.json parses into over 100 MB of small blocks, which free() alone keeps
#endif
    return tokenizer;
}

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    if (tokenizer->state && tokenizer->model->free)
        tokenizer->model->free(tokenizer->state);
    free(tokenizer->state);
    vocabulary_free(&tokenizer->vocabulary);
    added_free(&tokenizer->added);
    added_free(&tokenizer->normalized_words);
    free(tokenizer);
}

// Encoding.

bool encoder_append(Encoder *encoder, int32_t token, Error *err) {
    TokenList *list = encoder->out;
    if (!ARRAY_RESERVE(list->ids, list->capacity, list->count + 1))
        return FAIL_MEMORY(err);
    list->ids[list->count++] = token;
    return true;
}

// Appends the tokens of `added` that the text holds, and has `encode` do the stretches between them.
static bool cut_at_added(Encoder *encoder, const AddedTokens *added, Slice text, const uint8_t *origins,
                         StretchEncoder *encode, Error *err) {
    for (size_t at = 0; at < text.length && !token_list_overflows(encoder->out);) {
        const AddedMatch match = added_next(added, text, origins, at);
        Slice before = {text.data + at, match.start - at};
        if (match.token == NO_TOKEN)
            return encode(encoder, before, err);
        const TokenEntry *entry = &encoder->tokenizer->vocabulary.entries[match.token];
        before = entry->lstrip ? strip_right(before) : before;
        if ((before.length && !encode(encoder, before, err)) || !encoder_append(encoder, match.token, err))
            return false;
        encoder->at_start = false;
        const Slice after = {text.data + match.end, text.length - match.end};
        at = text.length - (entry->rstrip ? strip_left(after) : after).length;
    }
    return true;
}

static bool normalize_and_encode(Encoder *encoder, Slice text, Error *err) {
    const Tokenizer *tokenizer = encoder->tokenizer;
    buffer_truncate(&encoder->normalized, 0);
    if (!tokenizer->model->normalize(tokenizer, text, &encoder->normalized))
        return FAIL_MEMORY(err);
    return cut_at_added(encoder, &tokenizer->normalized_words, slice_of_buffer(&encoder->normalized), NULL,
                        tokenizer->model->encode, err);
}

bool tokenizer_encode(const Tokenizer *tokenizer, Slice text, const uint8_t *origins, TokenList *out, Error *err) {
    if (text.length > MAX_TEXT_BYTES)
        return FAIL(err, ERROR_LIMIT, "the text is longer than the limit of %d MiB", MAX_TEXT_BYTES >> 20);
    const size_t valid = utf8_valid_length(text.data, text.length);
    if (valid < text.length)
        return FAIL(err, ERROR_INVALID, "the text is not valid UTF-8 at byte %zu", valid);
    Encoder encoder = {.tokenizer = tokenizer, .out = out, .at_start = true};
    const bool ok = cut_at_added(&encoder, &tokenizer->added, text, origins, normalize_and_encode, err);
    buffer_free(&encoder.normalized);
    buffer_free(&encoder.text_scratch);
    buffer_free(&encoder.table_scratch);
    merge_scratch_free(&encoder.merge_scratch);
    return ok || token_list_overflows(out);
}

// Questions about tokens.

const char *tokenizer_name(const Tokenizer *tokenizer) {
    return tokenizer->model->name;
}

const char *tokenizer_gguf_model(const Tokenizer *tokenizer) {
    return tokenizer->model->gguf_model;
}

bool tokenizer_prefixes_space(const Tokenizer *tokenizer) {
    return tokenizer->prefixes_space;
}

int32_t tokenizer_unknown(const Tokenizer *tokenizer) {
    return tokenizer->unknown;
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
