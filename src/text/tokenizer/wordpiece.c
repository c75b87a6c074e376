// WordPiece: text is cut at white space and around punctuation, and each word is spelled greedily in the longest
// pieces. A piece that starts a word has a space as its first byte, and one that continues a word has none.
#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

#include "base/sizes.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/unicode.h"

#define CONTINUATION "##"

enum {
    USUAL_WORD_LIMIT = 100, // characters; GGUF has no key for it
    MAX_DECOMPOSITION = 4,  // code points, for one character
    CAPITAL_I_WITH_DOT = 0x130,
    COMBINING_DOT = 0x307,
};

// The flags are those of tokenizer.json's BertNormalizer.
typedef struct {
    bool cleans, isolates_han, strips_accents, lowercases;
    int64_t word_limit; // a word of more characters is unknown
} WordPiece;

// Spellings. tokenizer.json marks the pieces that continue a word with ##, and GGUF those that start one with U+2581.

static size_t put_piece(bool starts_word, Slice text, char *out) {
    if (!text.length || text.length + starts_word > MAX_TOKEN_BYTES)
        return 0;
    out[0] = ' ';
    memcpy(out + starts_word, text.data, text.length);
    return text.length + starts_word;
}

static bool take_mark(Slice *spelling, const char *mark) {
    const size_t length = strlen(mark);
    if (spelling->length <= length || !slice_starts_with(*spelling, mark))
        return false;
    *spelling = (Slice){spelling->data + length, spelling->length - length};
    return true;
}

static size_t decode_json(Slice spelling, char *out) {
    const bool continues = take_mark(&spelling, CONTINUATION);
    return put_piece(!continues, spelling, out);
}

static size_t decode_gguf(Slice spelling, char *out) {
    const bool starts_word = take_mark(&spelling, METASPACE);
    return put_piece(starts_word, spelling, out);
}

static void spell_gguf(Slice bytes, Buffer *out) {
    if (take_mark(&bytes, " "))
        buffer_append_string(out, METASPACE);
    buffer_append(out, bytes.data, bytes.length);
}

// Normalising.

// The blocks are those of the tokenizers library, which leaves out the first 256 characters of Extension E.
static bool is_han(int32_t point) {
    static const int32_t BLOCKS[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
                                        {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < COUNT_OF(BLOCKS) && point >= BLOCKS[i][0]; i++)
        if (point <= BLOCKS[i][1])
            return true;
    return false;
}

static bool is_cleaned_away(int32_t point) {
    if (point == '\t' || point == '\n' || point == '\r')
        return false;
    const utf8proc_category_t category = utf8proc_category(point);
    return point == 0xfffd || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO;
}

static void append_cased(const WordPiece *model, int32_t point, Buffer *out) {
    append_character(out, model->lowercases ? utf8proc_tolower(point) : point);
    if (model->lowercases && point == CAPITAL_I_WITH_DOT) // the one character whose lower case is two
        append_character(out, COMBINING_DOT);
}

static void append_without_accents(const WordPiece *model, int32_t point, Buffer *out) {
    int32_t parts[MAX_DECOMPOSITION];
    const utf8proc_ssize_t count = utf8proc_decompose_char(point, parts, MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        if (utf8proc_category(parts[i]) != UTF8PROC_CATEGORY_MN)
            append_cased(model, parts[i], out);
}

static bool is_printable_ascii(char byte) {
    return byte >= ' ' && byte <= '~';
}

static void append_ascii(const WordPiece *model, Slice text, Buffer *out) {
    char *copy = buffer_extend(out, text.length);
    for (size_t i = 0; copy && i < text.length; i++) {
        const char byte = text.data[i];
        copy[i] = model->lowercases && byte >= 'A' && byte <= 'Z' ? (char)(byte - 'A' + 'a') : byte;
    }
}

static bool normalize(const Tokenizer *tokenizer, Slice text, Buffer *out) {
    const WordPiece *model = tokenizer->state;
    for (size_t at = 0; at < text.length;) {
        const size_t start = at;
        while (at < text.length && is_printable_ascii(text.data[at]))
            at++;
        if (at > start) {
            append_ascii(model, (Slice){text.data + start, at - start}, out);
            continue;
        }
        int32_t point = next_character(text, &at);
        if (model->cleans && is_cleaned_away(point))
            continue;
        point = model->cleans && is_unicode_space(point) ? ' ' : point;
        const size_t padding = model->isolates_han && is_han(point);
        buffer_append(out, " ", padding);
        if (model->strips_accents)
            append_without_accents(model, point, out);
        else
            append_cased(model, point, out);
        buffer_append(out, " ", padding);
    }
    return !out->failed;
}

// Encoding.

// ASCII's symbols, such as $ and +, count too.
static bool is_punctuation(int32_t point) {
    if (point < 0x80)
        return point > ' ' && point <= '~' && !isalnum(point);
    const utf8proc_category_t category = utf8proc_category(point);
    return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

// A word that the pieces cannot spell to its end is one unknown token.
static bool encode_word(Encoder *encoder, Slice word, int64_t characters, Error *err) {
    const Tokenizer *tokenizer = encoder->tokenizer;
    const WordPiece *model = tokenizer->state;
    if (!characters)
        return true;
    if (characters > model->word_limit)
        return encoder_append(encoder, tokenizer->unknown, err);
    Buffer *marked = &encoder->text_scratch;
    buffer_truncate(marked, 0);
    buffer_append_string(marked, " ");
    buffer_append(marked, word.data, word.length);
    if (marked->failed)
        return FAIL_MEMORY(err);
    const size_t first = encoder->out->count;
    for (size_t at = 0; at < marked->length;) {
        PrefixSearch search = {.text = {marked->data + at, marked->length - at}};
        int32_t longest = NO_TOKEN;
        for (int32_t piece; (piece = vocabulary_next_prefix(&tokenizer->vocabulary, &search)) != NO_TOKEN;)
            longest = piece;
        if (longest == NO_TOKEN) {
            encoder->out->count = first;
            return encoder_append(encoder, tokenizer->unknown, err);
        }
        if (!encoder_append(encoder, longest, err))
            return false;
        at += search.length;
    }
    return true;
}

static bool encode(Encoder *encoder, Slice text, Error *err) {
    size_t start = 0;
    int64_t characters = 0; // of the word from `start`
    for (size_t at = 0; at < text.length;) {
        const size_t end = at;
        const int32_t point = next_character(text, &at);
        const bool is_own_word = is_punctuation(point);
        if (!is_own_word && !is_unicode_space(point)) {
            characters++;
            continue;
        }
        if (!encode_word(encoder, (Slice){text.data + start, end - start}, characters, err) ||
            (is_own_word && !encode_word(encoder, (Slice){text.data + end, at - end}, 1, err)))
            return false;
        if (token_list_overflows(encoder->out))
            return true;
        start = at;
        characters = 0;
    }
    return encode_word(encoder, (Slice){text.data + start, text.length - start}, characters, err);
}

// Loading and saving.

static bool prepare(Tokenizer *tokenizer, Error *err) {
    tokenizer->prefixes_space = true;
    if (tokenizer->unknown == NO_TOKEN)
        return FAIL(err, ERROR_BAD_FILE, "WordPiece's unknown token is not in the vocabulary");
    return vocabulary_index_prefixes(&tokenizer->vocabulary, err);
}

static bool read_normalizer(void *user, const char *type, json_object *step, Error *err) {
    if (strcmp(type, "BertNormalizer") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "normalizer '%s' is not supported, only BertNormalizer", type);
    WordPiece *model = user;
    model->cleans = json_flag(step, "clean_text", true);
    model->isolates_han = json_flag(step, "handle_chinese_chars", true);
    model->lowercases = json_flag(step, "lowercase", true);
    model->strips_accents = json_flag(step, "strip_accents", model->lowercases);
    return true;
}

static bool read_pre_tokenizer(void *is_seen, const char *type, json_object *step, Error *err) {
    (void)step;
    *(bool *)is_seen = true;
    return strcmp(type, "BertPreTokenizer") == 0 ||
           FAIL(err, ERROR_UNSUPPORTED, "pre-tokenizer '%s' is not supported, only BertPreTokenizer", type);
}

static bool read_json(Tokenizer *tokenizer, json_object *root, Error *err) {
    WordPiece *model = tokenizer->state;
    json_object *json = json_member(root, "model"), *limit = json_member(json, "max_input_chars_per_word");
    const char *continuation = json_member_string(json, "continuing_subword_prefix") ?: CONTINUATION;
    bool has_pre_tokenizer = false;
    if (strcmp(continuation, CONTINUATION) != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "continuing_subword_prefix '%s' is not supported, only ##", continuation);
    if (!read_normalizers(root, read_normalizer, model, err) ||
        !read_pre_tokenizers(root, read_pre_tokenizer, &has_pre_tokenizer, err))
        return false;
    if (!has_pre_tokenizer)
        return FAIL(err, ERROR_UNSUPPORTED, "WordPiece without a BertPreTokenizer is not supported");
    model->word_limit = limit ? json_object_get_int64(limit) : USUAL_WORD_LIMIT;
    tokenizer->unknown = tokenizer_find_spelled(tokenizer, json_slice(json_member(json, "unk_token")));
    return prepare(tokenizer, err);
}

// A text is always framed, whatever add_bos_token and add_eos_token say, as in llama.cpp.
static bool read_gguf(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    WordPiece *model = tokenizer->state;
    *model = (WordPiece){.cleans = true, .isolates_han = true, .lowercases = true, .word_limit = USUAL_WORD_LIMIT};
    if (!gguf_bool(gguf, KEY("normalizer.lowercase"), &model->lowercases, err))
        return false;
    model->strips_accents = model->lowercases;
    tokenizer->adds_bos = true;
    tokenizer->closing = tokenizer_find_added(tokenizer, "[SEP]");
    if (tokenizer->bos == NO_TOKEN)
        tokenizer->bos = tokenizer_find_added(tokenizer, "[CLS]");
    if (tokenizer->unknown == NO_TOKEN)
        tokenizer->unknown = tokenizer_find_added(tokenizer, "[UNK]");
    return gguf_bool(gguf, KEY("normalizer.strip_accents"), &model->strips_accents, err) &&
           read_gguf_id(tokenizer, gguf, KEY("cls_token_id"), &tokenizer->bos, err) &&
           read_gguf_id(tokenizer, gguf, KEY("seperator_token_id"), &tokenizer->closing, err) && // GGUF's spelling
           read_gguf_id(tokenizer, gguf, KEY("unknown_token_id"), &tokenizer->unknown, err) && prepare(tokenizer, err);
}

static bool save(const Tokenizer *tokenizer, GgufWriter *writer, Error *err) {
    const WordPiece *model = tokenizer->state;
    if (!model->cleans || !model->isolates_han)
        return FAIL(err, ERROR_UNSUPPORTED,
                    "a GGUF cannot describe WordPiece without clean_text and handle_chinese_chars");
    if (model->word_limit != USUAL_WORD_LIMIT)
        return FAIL(err, ERROR_UNSUPPORTED, "a GGUF cannot describe a max_input_chars_per_word other than %d",
                    USUAL_WORD_LIMIT);
    if (!tokenizer_adds_bos(tokenizer) || tokenizer->closing == NO_TOKEN)
        return FAIL(err, ERROR_UNSUPPORTED, "a GGUF cannot describe WordPiece without a token at each end of a text");
    gguf_put_string(writer, KEY_PREFIX, "pre", "default");
    gguf_put_bool(writer, KEY_PREFIX, "normalizer.lowercase", model->lowercases);
    gguf_put_bool(writer, KEY_PREFIX, "normalizer.strip_accents", model->strips_accents);
    gguf_put_integer(writer, KEY_PREFIX, "seperator_token_id", tokenizer->closing);
    return true;
}

const TokenizerModel WORDPIECE_MODEL = {
    .name = "WordPiece",
    .gguf_model = "bert",
    .hf_type = "WordPiece",
    .has_words = true,
    .state_size = sizeof(WordPiece),
    .decode_json = decode_json,
    .decode_gguf = decode_gguf,
    .spell_gguf = spell_gguf,
    .gguf_added_prefix = METASPACE,
    .read_json = read_json,
    .read_gguf = read_gguf,
    .normalize = normalize,
    .encode = encode,
    .save = save,
};
