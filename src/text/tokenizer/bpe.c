// Byte-level BPE, as GPT-2 began it: regular expressions cut text into pieces, whose bytes merge by a ranked table.
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/sizes.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/unicode.h"

typedef struct {
    Merges merges;
    Splitter splitter;
    bool normalizes;     // to NFC
    bool ignores_merges; // a piece that is in the vocabulary is one token, whatever its merges would give
} Bpe;

// Files spell each byte of a token as one printable character.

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

static size_t alphabet_decode(Slice spelling, char *out) {
    size_t length = 0;
    for (size_t at = 0; at < spelling.length;) {
        int32_t point = (uint8_t)spelling.data[at];
        const utf8proc_ssize_t size = point < 0x80 ? 1
                                                   : utf8proc_iterate((const uint8_t *)spelling.data + at,
                                                                      (utf8proc_ssize_t)(spelling.length - at), &point);
        const int byte = size < 0 ? -1 : alphabet_byte(point);
        if (byte < 0 || length == MAX_TOKEN_BYTES)
            return 0;
        out[length++] = (char)byte;
        at += (size_t)size;
    }
    return length;
}

static void alphabet_encode(Slice bytes, Buffer *out) {
    for (size_t i = 0; i < bytes.length; i++) {
        const uint8_t byte = (uint8_t)bytes.data[i];
        int32_t point = alphabet_byte(byte) == byte ? byte : 0x100;
        while (alphabet_byte(point) != byte)
            point++;
        append_character(out, point);
    }
}

// Encoding.

static bool normalize(const Tokenizer *tokenizer, Slice text, Buffer *out) {
    const Bpe *bpe = tokenizer->state;
    if (bpe->normalizes)
        return nfc_append(out, text);
    buffer_append(out, text.data, text.length);
    return !out->failed;
}

static bool encode_piece(void *user, Slice piece, Error *err) {
    Encoder *encoder = user;
    const Bpe *bpe = encoder->tokenizer->state;
    if (token_list_overflows(encoder->out))
        return false; // stops the splitter; it is no failure
    const int32_t whole = bpe->ignores_merges ? vocabulary_find(&encoder->tokenizer->vocabulary, piece) : NO_TOKEN;
    if (whole != NO_TOKEN)
        return encoder_append(encoder, whole, err);
    return merges_apply(&bpe->merges, piece, &encoder->merge_scratch, encoder->out) || FAIL_MEMORY(err);
}

static bool encode(Encoder *encoder, Slice text, Error *err) {
    const Bpe *bpe = encoder->tokenizer->state;
    return splitter_run(&bpe->splitter, text, encode_piece, encoder, err);
}

// Users' text could hold a byte whose token is added only as that token, or not at all.
static bool init_merges(Tokenizer *tokenizer, Error *err) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    for (int id = 0; id < vocabulary->size; id++) {
        const Slice text = vocabulary_bytes(vocabulary, id);
        char decoded[MAX_TOKEN_BYTES];
        if (vocabulary_kind(vocabulary, id) != TOKEN_TEXT && alphabet_decode(text, decoded) == 1 &&
            vocabulary_find(vocabulary, (Slice){decoded, 1}) == NO_TOKEN)
            return FAIL(err, ERROR_UNSUPPORTED, "added token '%.*s' takes the place of a byte's token", QUOTED(text));
    }
    Bpe *bpe = tokenizer->state;
    merges_init(&bpe->merges, vocabulary, false);
    return true;
}

static void free_state(void *state) {
    Bpe *bpe = state;
    merges_free(&bpe->merges);
    splitter_free(&bpe->splitter);
}

// Reading tokenizer.json, which has its own patterns.

// What tokenizer.json means by a ByteLevel pre-tokenizer with use_regex, and by Digits with individual_digits.
#define GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define DIGIT_PATTERN "\\p{N}"

typedef struct {
    Bpe *bpe;
    bool byte_level; // a ByteLevel pre-tokenizer has been seen
} Pipeline;

static bool read_normalizer(void *user, const char *type, json_object *step, Error *err) {
    (void)step;
    Bpe *bpe = user;
    bpe->normalizes = true;
    return strcmp(type, "NFC") == 0 || FAIL(err, ERROR_UNSUPPORTED, "normalizer '%s' is not supported, only NFC", type);
}

// Version 2.0 gives a pattern with its syntax, and may leave the usual behavior out.
static bool read_split(Splitter *splitter, json_object *step, Error *err) {
    json_object *regex = json_member(json_member(step, "pattern"), "Regex");
    const Slice pattern = json_slice(json_member(regex, "pattern") ?: regex);
    const char *syntax = json_member_string(regex, "syntax") ?: "oniguruma";
    const char *behavior = json_member_string(step, "behavior") ?: "Isolated";
    const bool is_fancy = strcmp(syntax, "fancy_regex") == 0;
    if (!pattern.length)
        return FAIL(err, ERROR_UNSUPPORTED, "a Split without a Regex pattern is not supported");
    if (!is_fancy && strcmp(syntax, "oniguruma") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "a pattern in the syntax '%s' is not supported", syntax);
    if (strcmp(behavior, "Isolated") != 0)
        return FAIL(err, ERROR_UNSUPPORTED, "Split behavior '%s' is not supported, only Isolated", behavior);
    // Isolating cuts at the same places whether inverted or not.
    return splitter_add_pass(splitter, pattern, is_fancy ? SYNTAX_FANCY_REGEX : SYNTAX_ONIGURUMA, err);
}

static bool read_byte_level(Splitter *splitter, json_object *step, Error *err) {
    if (json_flag(step, "add_prefix_space", false))
        return FAIL(err, ERROR_UNSUPPORTED, "add_prefix_space is not supported");
    return !json_flag(step, "use_regex", true) ||
           splitter_add_pass(splitter, slice_of(GPT2_PATTERN), SYNTAX_ONIGURUMA, err);
}

static bool read_pre_tokenizer(void *user, const char *type, json_object *step, Error *err) {
    Pipeline *pipeline = user;
    Splitter *splitter = &pipeline->bpe->splitter;
    if (pipeline->byte_level) // it would see the byte alphabet, not the text
        return FAIL(err, ERROR_UNSUPPORTED, "pre-tokenizer '%s' after ByteLevel is not supported", type);
    if (strcmp(type, "Split") == 0)
        return read_split(splitter, step, err);
    if (strcmp(type, "Digits") == 0) {
        const bool alone = json_flag(step, "individual_digits", false);
        return splitter_add_pass(splitter, slice_of(alone ? DIGIT_PATTERN : DIGIT_PATTERN "+"), SYNTAX_ONIGURUMA, err);
    }
    pipeline->byte_level = strcmp(type, "ByteLevel") == 0;
    return pipeline->byte_level ? read_byte_level(splitter, step, err)
                                : FAIL(err, ERROR_UNSUPPORTED, "pre-tokenizer '%s' is not supported", type);
}

static bool read_json(Tokenizer *tokenizer, json_object *root, Error *err) {
    Bpe *bpe = tokenizer->state;
    Pipeline pipeline = {.bpe = bpe};
    json_object *model = json_member(root, "model"), *piece_normalizer = json_member(root, "piece_normalizer");
    if (piece_normalizer)
        return FAIL(err, ERROR_UNSUPPORTED, "piece normalizer '%s' is not supported",
                    json_slice(json_member(piece_normalizer, "type")).data);
    if (!read_normalizers(root, read_normalizer, bpe, err) ||
        !read_pre_tokenizers(root, read_pre_tokenizer, &pipeline, err))
        return false;
    if (!pipeline.byte_level && !json_flag(model, "byte_level", false)) // version 2.0 has the flag
        return FAIL(err, ERROR_UNSUPPORTED, "this BPE has no ByteLevel pre-tokenizer, and no byte_fallback");
    bpe->ignores_merges = json_flag(model, "ignore_merges", false);
    return init_merges(tokenizer, err) && read_json_merges(tokenizer, model, &bpe->merges, err);
}

// Reading GGUF, which only names its pre-tokenizer. The name implies the rest.

typedef struct {
    const char *names[4];
    const char *patterns[2];
    bool normalizes, ignores_merges, adds_bos;
} Preset;

#define SPACE_PATTERN "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"

// Several pre-tokenizers differ only in what counts as a letter, and in how many digits go together.
#define WORD_PATTERN(letters, digits)                                                     \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|" WORD_LEAD "[" letters "]+|" digits "| ?[^\\s" letters \
    "\\p{N}]+[\\r\\n]*|" SPACE_PATTERN

// Tekken also cuts where a word changes to upper case.
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define TEKKEN_PATTERN \
    WORD_LEAD UPPER "*" LOWER "+|" WORD_LEAD UPPER "+" LOWER "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACE_PATTERN

static const Preset PRESETS[] = {
    {{"qwen2", "deepseek-r1-qwen"}, {WORD_PATTERN("\\p{L}", "\\p{N}")}, .normalizes = true},
    {{"qwen35"}, {WORD_PATTERN("\\p{L}\\p{M}", "\\p{N}")}, .normalizes = true},
    {{"llama-bpe", "llama3", "llama-v3", "smaug-bpe"},
     {WORD_PATTERN("\\p{L}", "\\p{N}{1,3}")},
     .ignores_merges = true,
     .adds_bos = true},
    {{"smollm"}, {DIGIT_PATTERN, GPT2_PATTERN}, .normalizes = false},
    {{"tekken", "pixtral"}, {TEKKEN_PATTERN}, .ignores_merges = true, .adds_bos = true},
    {{"gpt-2", "roberta-bpe"}, {GPT2_PATTERN}, .normalizes = false},
};

#define PRESET_NAMES "qwen2, qwen35, llama-bpe, smollm, tekken and gpt-2"

static bool fill_splitter(const Preset *preset, Splitter *splitter, Error *err) {
    for (size_t i = 0; i < COUNT_OF(preset->patterns) && preset->patterns[i]; i++)
        if (!splitter_add_pass(splitter, slice_of(preset->patterns[i]), SYNTAX_ONIGURUMA, err))
            return false;
    return true;
}

static const Preset *find_preset(Slice name) {
    for (const Preset *preset = PRESETS; preset < PRESETS + COUNT_OF(PRESETS); preset++)
        for (size_t i = 0; i < COUNT_OF(preset->names) && preset->names[i]; i++)
            if (slice_equals(name, preset->names[i]))
                return preset;
    return NULL;
}

// Files from before the key, and those whose converter did not know the tokenizer. Each Qwen architecture has one
// pre-tokenizer, but many models share Llama's, so Llama 3 and Tekken are known by their own tokens. NULL if neither
// tells.
static const char *implied_preset(const Tokenizer *tokenizer, Slice architecture) {
    if (slice_starts_with(architecture, "qwen"))
        return slice_starts_with(architecture, "qwen35") ? "qwen35" : "qwen2";
    if (tokenizer_find_added(tokenizer, "[TOOL_CALLS]") != NO_TOKEN)
        return "tekken";
    return tokenizer_find_added(tokenizer, "<|begin_of_text|>") != NO_TOKEN ? "llama-bpe" : NULL;
}

static bool read_preset(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    Slice name = slice_of("default"), architecture = slice_of("");
    if (!gguf_string(gguf, KEY("pre"), &name, err) || !gguf_string(gguf, "general.architecture", &architecture, err))
        return false;
    const char *implied = slice_equals(name, "default") ? implied_preset(tokenizer, architecture) : NULL;
    if (implied)
        name = slice_of(implied);
    else if (!require_key(gguf, KEY("pre"), err))
        return false;
    const Preset *preset = find_preset(name);
    if (!preset)
        return FAIL(err, ERROR_UNSUPPORTED, "pre-tokenizer '%.*s' is not supported, only " PRESET_NAMES, QUOTED(name));
    Bpe *bpe = tokenizer->state;
    bpe->normalizes = preset->normalizes;
    bpe->ignores_merges = preset->ignores_merges;
    // SmolLM3 has Llama 3's pre-tokenizer but takes no BOS, which llama.cpp's converter does not write down.
    const bool adds_bos = preset->adds_bos && !slice_equals(architecture, "smollm3");
    return fill_splitter(preset, &bpe->splitter, err) && read_gguf_framing(tokenizer, gguf, adds_bos, false, err);
}

static bool read_gguf_normalizer(Bpe *bpe, const Gguf *gguf, Error *err) {
    static const char *const REFUSED[] = {KEY("normalizer.lowercase"), KEY("normalizer.strip_accents")};
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        bool asked = false;
        if (!gguf_bool(gguf, REFUSED[i], &asked, err))
            return false;
        if (asked)
            return FAIL(err, ERROR_UNSUPPORTED, "%s is not supported", REFUSED[i]);
    }
    return gguf_bool(gguf, KEY("normalizer.nfc"), &bpe->normalizes, err);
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

static bool read_gguf_merges(Tokenizer *tokenizer, const Gguf *gguf, Merges *merges, Error *err) {
    Slice *lines = NULL;
    size_t count = 0;
    bool ok = gguf_strings(gguf, KEY("merges"), &lines, &count, err) && merges_reserve(merges, count, err);
    for (size_t i = 0; ok && i < count; i++) {
        prefetch_merge(&tokenizer->vocabulary, lines[MIN(i + INDEX_AHEAD, count - 1)]);
        Slice left, right;
        ok = merges_split_line(lines[i], &left, &right, err) &&
             merges_add(merges, &tokenizer->added, alphabet_decode, left, right, err);
    }
    free(lines);
    if (ok)
        merges_finish(merges);
    return ok;
}

static bool read_gguf(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    Bpe *bpe = tokenizer->state;
    return read_preset(tokenizer, gguf, err) && read_gguf_normalizer(bpe, gguf, err) &&
           require_key(gguf, KEY("merges"), err) && init_merges(tokenizer, err) &&
           read_gguf_merges(tokenizer, gguf, &bpe->merges, err);
}

// Writing GGUF.

// One pattern has many spellings, so pre-tokenizers are told apart by how they cut this: contractions, changes of case,
// digits of several scripts, combining marks, scripts without spaces, punctuation, and every kind of white space.
static const char PROBE[] =
    "I'm sure they'LL've gone, DON'T you? It's O'Neil's camelCase HTTPServer x_y __init__ a1b22c333 1234567 "
    "3.14159   42\t7 \xd9\xa1\xd9\xa2\xd9\xa3\xd9\xa4 \xc2\xbd\xc2\xb2 cafe\xcc\x81s \xcc\x81 !\xcc\x81! "
    "\xe0\xa4\xb9\xe0\xa4\xbf\xe0\xa4\x82\xe0\xa4\xa6\xe0\xa5\x80 \xe4\xb8\xad\xe6\x96\x87"
    "abc\xe3\x81\x8b\xe3\x82\xab\xe3\x80\x82\xed\x95\x9c \xd0\x9c\xd0\xb8\xd1\x80 \xf0\x9f\x99\x82\xf0\x9f\x99\x82 "
    "(x)=>{...};\n\n/a//\n/b \"q\" $5 <t> \r\n  \n\n\tif  y:\xc2\xa0z\xe3\x80\x80 \n   ";

static bool note_cut(void *cuts, Slice piece, Error *err) {
    buffer_append(cuts, &piece.length, sizeof piece.length);
    return !((Buffer *)cuts)->failed || FAIL_MEMORY(err);
}

static bool cuts_alike(const Preset *preset, const Splitter *own, bool *alike, Error *err) {
    Splitter named = {0};
    Buffer own_cuts = {0}, named_cuts = {0};
    const bool ok = fill_splitter(preset, &named, err) &&
                    splitter_run(own, slice_of(PROBE), note_cut, &own_cuts, err) &&
                    splitter_run(&named, slice_of(PROBE), note_cut, &named_cuts, err);
    *alike = own_cuts.length == named_cuts.length &&
             memcmp(buffer_string(&own_cuts), buffer_string(&named_cuts), own_cuts.length) == 0;
    splitter_free(&named);
    buffer_free(&own_cuts);
    buffer_free(&named_cuts);
    return ok;
}

static bool put_preset(const Bpe *bpe, GgufWriter *writer, Error *err) {
    for (const Preset *preset = PRESETS; preset < PRESETS + COUNT_OF(PRESETS); preset++) {
        bool alike;
        if (!cuts_alike(preset, &bpe->splitter, &alike, err))
            return false;
        if (alike && preset->ignores_merges == bpe->ignores_merges) {
            gguf_put_string(writer, KEY_PREFIX, "pre", preset->names[0]);
            if (bpe->normalizes || preset->normalizes)
                gguf_put_bool(writer, KEY_PREFIX, "normalizer.nfc", bpe->normalizes);
            return true;
        }
    }
    return FAIL(err, ERROR_UNSUPPORTED, "a GGUF cannot describe this pre-tokenizer, which is none of " PRESET_NAMES);
}

static bool save(const Tokenizer *tokenizer, GgufWriter *writer, Error *err) {
    const Bpe *bpe = tokenizer->state;
    if (!put_preset(bpe, writer, err))
        return false;
    Buffer line = {0};
    gguf_put_array(writer, KEY_PREFIX, "merges", GGUF_STRING, (int)bpe->merges.count);
    for (uint32_t rank = 0; rank < bpe->merges.count; rank++) {
        buffer_truncate(&line, 0);
        alphabet_encode(tokenizer_bytes(tokenizer, bpe->merges.by_rank[rank].left), &line);
        buffer_append_string(&line, " ");
        alphabet_encode(tokenizer_bytes(tokenizer, bpe->merges.by_rank[rank].right), &line);
        gguf_put_text_item(writer, slice_of_buffer(&line));
    }
    const bool ok = !line.failed || FAIL_MEMORY(err);
    buffer_free(&line);
    return ok;
}

const TokenizerModel BPE_MODEL = {
    .name = "byte-level BPE",
    .gguf_model = "gpt2",
    .hf_type = "BPE",
    .state_size = sizeof(Bpe),
    .decode_json = alphabet_decode,
    .decode_gguf = alphabet_decode,
    .spell_gguf = alphabet_encode,
    .read_json = read_json,
    .read_gguf = read_gguf,
    .normalize = normalize,
    .encode = encode,
    .save = save,
    .free = free_state,
};
