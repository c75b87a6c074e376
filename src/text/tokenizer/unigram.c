// SentencePiece's Unigram: of all the ways to spell a text in pieces, the one whose scores have the highest sum.
// A table that the file carries, the character map, normalises the text first.
#include <math.h>
#include <nettle/base64.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/utf8.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/unicode.h"

enum {
    UNKNOWN_PENALTY = 10,                // an unknown character scores this much below the worst piece
    MAX_RULE_BYTES = 64,                 // on either side of a rule of the character map; NFKC's longest has 33
    RECENT_SCORES = 2 * MAX_TOKEN_BYTES, // a power of two that no piece's length reaches
};

typedef struct {
    double *scores; // [rows]
    double unknown_score;
    Metaspace metaspace;
    Buffer charsmap;   // the trie's size in 4 bytes, the trie, and then the replacements, each with a NUL; or empty
    size_t trie_units; // of 4 bytes each
    Slice replacements;
    bool strips_left, strips_right, collapses; // spaces at either end go, and a run of them becomes one
} Unigram;

// The character map. Its trie is a double array in the layout of the Darts-clone library: a child's index is its
// parent's index xor the parent's offset xor its byte. A unit holds its byte, whether a rule ends there, and that
// offset.

static uint32_t trie_unit(const Unigram *model, size_t index) {
    uint32_t unit = UINT32_MAX; // matches no byte, and names no replacement
    if (index < model->trie_units)
        memcpy(&unit, model->charsmap.data + sizeof unit * (index + 1), sizeof unit);
    return unit;
}

static size_t child_offset(uint32_t unit) {
    return (size_t)(unit >> 10) << (unit & 1U << 9 ? 8 : 0);
}

// The length of the longest rule that `text` starts with, or 0. Rules that would break a character do not count.
static size_t match_rule(const Unigram *model, Slice text, const char **replacement) {
    size_t longest = 0, children = child_offset(trie_unit(model, 0));
    for (size_t length = 1; length <= MIN(text.length, MAX_RULE_BYTES); length++) {
        const uint8_t byte = (uint8_t)text.data[length - 1];
        const uint32_t unit = trie_unit(model, children ^ byte);
        if (!byte || (unit & 0x800000ff) != byte)
            break;
        children ^= byte ^ child_offset(unit);
        if (!(unit & 1U << 8) || (length < text.length && is_continuation_byte(text.data[length])))
            continue;
        const size_t offset = trie_unit(model, children) & INT32_MAX;
        if (offset < model->replacements.length && !is_continuation_byte(model->replacements.data[offset])) {
            longest = length;
            *replacement = model->replacements.data + offset;
        }
    }
    return longest;
}

static bool check_charsmap(Unigram *model, Error *err) {
    const Buffer *map = &model->charsmap;
    uint32_t trie_bytes = 0;
    if (!map->length)
        return true;
    memcpy(&trie_bytes, map->data, MIN(map->length, sizeof trie_bytes));
    const size_t start = sizeof trie_bytes + (size_t)trie_bytes;
    if (start >= map->length || map->data[map->length - 1] ||
        utf8_valid_length(map->data + start, map->length - start) < map->length - start)
        return FAIL(err, ERROR_BAD_FILE, "precompiled_charsmap is damaged");
    for (size_t at = start; at < map->length; at += strlen(map->data + at) + 1)
        if (strlen(map->data + at) > MAX_RULE_BYTES)
            return FAIL(err, ERROR_LIMIT, "precompiled_charsmap has a replacement above the limit of %d bytes",
                        MAX_RULE_BYTES);
    model->trie_units = trie_bytes / sizeof trie_bytes;
    model->replacements = (Slice){map->data + start, map->length - start};
    return true;
}

// Normalising.

static void append_mapped(const Unigram *model, Slice text, Buffer *out) {
    size_t copied = 0;
    for (size_t at = 0; at < text.length;) {
        const char *replacement = NULL;
        const size_t length = match_rule(model, (Slice){text.data + at, text.length - at}, &replacement);
        if (!length) {
            at += character_length(text.data[at]);
            continue;
        }
        buffer_append(out, text.data + copied, at - copied);
        buffer_append_string(out, replacement);
        copied = at += length;
    }
    buffer_append(out, text.data + copied, text.length - copied);
}

// Rewrites the text from `start` on in place: spaces are stripped and collapsed, and then U+2581 becomes one.
static void tidy_spaces(const Unigram *model, size_t start, Buffer *buffer) {
    const Slice text = slice_of_buffer(buffer);
    size_t length = start, solid_length = start; // the second leaves out trailing spaces
    for (size_t at = start; at < text.length;) {
        const size_t from = at;
        const int32_t point = next_character(text, &at);
        if (point == ' ' || (model->metaspace.maps_white_space && is_unicode_space(point))) {
            if (length == start ? !model->strips_left : !model->collapses || length == solid_length)
                buffer->data[length++] = ' ';
        } else if (point == 0x2581) {
            length =
                model->metaspace.maps_white_space ? solid_length : length; // a word that starts with it needs no other
            buffer->data[length++] = ' ';
            solid_length = length;
        } else {
            for (size_t i = from; i < at; i++)
                buffer->data[length++] = text.data[i];
            solid_length = length;
        }
    }
    buffer_truncate(buffer, model->strips_right ? solid_length : length);
}

static bool normalize(const Tokenizer *tokenizer, Slice text, Buffer *out) {
    const Unigram *model = tokenizer->state;
    const size_t before = out->length;
    if (model->metaspace.prefix == PREFIX_ALWAYS)
        buffer_append_string(out, " ");
    const size_t start = out->length;
    append_mapped(model, text, out);
    if (out->failed)
        return false;
    tidy_spaces(model, start, out);
    if (out->length == start) // an empty text gets no prefix
        buffer_truncate(out, before);
    return true;
}

// Encoding, by the Viterbi algorithm.

typedef struct {
    int32_t *last;              // [length + 1]: the last piece of the best spelling up to each byte
    double best[RECENT_SCORES]; // the score of that spelling, by its end modulo RECENT_SCORES
} Lattice;

enum { UNKNOWN_CHARACTER = NO_TOKEN - 1 }; // in Lattice.last, where NO_TOKEN means that no spelling ends there yet

static void offer(Lattice *lattice, size_t end, int32_t piece, double score) {
    if (lattice->last[end] == NO_TOKEN || score > lattice->best[end % RECENT_SCORES]) {
        lattice->last[end] = piece;
        lattice->best[end % RECENT_SCORES] = score;
    }
}

static void fill_lattice(const Tokenizer *tokenizer, Slice text, Lattice *lattice) {
    const Unigram *model = tokenizer->state;
    lattice->best[0] = 0;
    for (size_t at = 0, next; at < text.length; at = next) {
        next = at + character_length(text.data[at]);
        const double so_far = lattice->best[at % RECENT_SCORES];
        bool is_known = false;
        PrefixSearch search = {.text = {text.data + at, text.length - at}};
        for (int32_t piece; (piece = vocabulary_next_prefix(&tokenizer->vocabulary, &search)) != NO_TOKEN;) {
            offer(lattice, at + search.length, piece, so_far + model->scores[piece]);
            is_known |= at + search.length == next;
        }
        if (!is_known)
            offer(lattice, next, UNKNOWN_CHARACTER, so_far + model->unknown_score);
    }
}

// A run of unknown characters is one token.
static bool encode_part(Encoder *encoder, Slice text, Error *err) {
    const Tokenizer *tokenizer = encoder->tokenizer;
    TokenList *out = encoder->out;
    Lattice lattice; // `best` is written before it is read, and clearing it for each word would be most of the work
    buffer_truncate(&encoder->table_scratch, 0);
    lattice.last = (int32_t *)buffer_extend(&encoder->table_scratch, (text.length + 1) * sizeof *lattice.last);
    if (!lattice.last)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i <= text.length; i++)
        lattice.last[i] = NO_TOKEN;
    fill_lattice(tokenizer, text, &lattice);
    const size_t first = out->count;
    for (size_t end = text.length; end;) {
        const int32_t piece = lattice.last[end];
        if (!encoder_append(encoder, piece == UNKNOWN_CHARACTER ? tokenizer->unknown : piece, err))
            return false;
        end -= tokenizer_bytes(tokenizer, piece).length;
        while (piece == UNKNOWN_CHARACTER && end &&
               (lattice.last[end] == piece || is_continuation_byte(text.data[end])))
            end--;
    }
    for (size_t low = first, high = out->count - 1; low < high; low++, high--) {
        const int32_t token = out->ids[low];
        out->ids[low] = out->ids[high];
        out->ids[high] = token;
    }
    return true;
}

static bool encode(Encoder *encoder, Slice text, Error *err) {
    const Unigram *model = encoder->tokenizer->state;
    return metaspace_encode(&model->metaspace, encoder, text, encode_part, err);
}

// Loading and saving.

static bool allocate_scores(Tokenizer *tokenizer, Error *err) {
    Unigram *model = tokenizer->state;
    model->scores = calloc((size_t)tokenizer->vocabulary.rows, sizeof *model->scores);
    return model->scores || FAIL_MEMORY(err);
}

static bool prepare(Tokenizer *tokenizer, Error *err) {
    Unigram *model = tokenizer->state;
    if (tokenizer->unknown == NO_TOKEN)
        return FAIL(err, ERROR_BAD_FILE, "Unigram's unknown token is not in the vocabulary");
    double worst = INFINITY;
    for (int id = 0; id < tokenizer_size(tokenizer); id++)
        if (tokenizer->vocabulary.entries[id].form == FORM_PIECE)
            worst = MIN(worst, model->scores[id]);
    model->unknown_score = worst - UNKNOWN_PENALTY;
    metaspace_finish(&model->metaspace, tokenizer);
    return check_charsmap(model, err) && vocabulary_index_prefixes(&tokenizer->vocabulary, err);
}

static void free_state(void *state) {
    Unigram *model = state;
    free(model->scores);
    buffer_free(&model->charsmap);
}

static bool read_base64(Slice text, Buffer *out, Error *err) {
    size_t length = BASE64_DECODE_LENGTH(text.length);
    buffer_truncate(out, 0);
    if (!buffer_extend(out, length))
        return FAIL_MEMORY(err);
    struct base64_decode_ctx context;
    base64_decode_init(&context);
    if (!base64_decode_update(&context, &length, (uint8_t *)out->data, text.length, text.data) ||
        !base64_decode_final(&context))
        return FAIL(err, ERROR_BAD_FILE, "precompiled_charsmap is not base64");
    buffer_truncate(out, length);
    return true;
}

static bool collapses_spaces(json_object *replace) {
    const Slice content = json_slice(json_member(replace, "content"));
    json_object *regex = json_member(json_member(replace, "pattern"), "Regex"); // an object in version 2.0
    return slice_equals(json_slice(json_member(regex, "pattern") ?: regex), " {2,}") &&
           (slice_equals(content, " ") || slice_equals(content, METASPACE));
}

static bool read_normalizer(void *user, const char *type, json_object *step, Error *err) {
    Unigram *model = user;
    if (strcmp(type, "Precompiled") == 0)
        return read_base64(json_slice(json_member(step, "precompiled_charsmap")), &model->charsmap, err);
    if (strcmp(type, "Strip") == 0) {
        model->strips_left = json_flag(step, "strip_left", false);
        model->strips_right = json_flag(step, "strip_right", false);
        return true;
    }
    model->collapses = true;
    return (strcmp(type, "Replace") == 0 && collapses_spaces(step)) ||
           FAIL(err, ERROR_UNSUPPORTED,
                "this '%s' normalizer is not supported, only Precompiled, Strip and Replace of runs of spaces", type);
}

static bool read_json(Tokenizer *tokenizer, json_object *root, Error *err) {
    Unigram *model = tokenizer->state;
    json_object *json = json_member(root, "model"), *vocab = json_member(json, "vocab");
    if (!read_normalizers(root, read_normalizer, model, err) || !metaspace_read_json(&model->metaspace, root, err) ||
        !allocate_scores(tokenizer, err))
        return false;
    if (model->metaspace.maps_white_space)
        model->collapses = model->strips_left = model->strips_right = true;
    for (size_t id = 0; id < json_length(vocab); id++)
        model->scores[id] = json_object_get_double(json_object_array_get_idx(json_object_array_get_idx(vocab, id), 1));
    json_object *unknown = json_member(json, "unk_id");
    if (unknown && vocabulary_kind(&tokenizer->vocabulary, json_object_get_int64(unknown)) != TOKEN_UNUSED)
        tokenizer->unknown = json_object_get_int(unknown);
    return prepare(tokenizer, err);
}

static bool read_gguf(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    Unigram *model = tokenizer->state;
    float *scores = NULL;
    const bool has_scores = allocate_scores(tokenizer, err) && read_gguf_scores(tokenizer, gguf, &scores, err);
    for (int id = 0; has_scores && id < tokenizer_size(tokenizer); id++)
        model->scores[id] = scores[id];
    free(scores);
    Slice charsmap = slice_of("");
    if (!has_scores || !gguf_bytes(gguf, KEY("precompiled_charsmap"), &charsmap, err) ||
        !gguf_bool(gguf, KEY("remove_extra_whitespaces"), &model->collapses, err) ||
        !metaspace_read_gguf(&model->metaspace, gguf, false, err) ||
        !read_gguf_id(tokenizer, gguf, KEY("unknown_token_id"), &tokenizer->unknown, err))
        return false;
    model->strips_left = model->strips_right = model->collapses;
    if (tokenizer->eos == NO_TOKEN)
        tokenizer->eos = tokenizer_find_added(tokenizer, "</s>");
    buffer_append(&model->charsmap, charsmap.data, charsmap.length);
    if (model->charsmap.failed)
        return FAIL_MEMORY(err);
    return read_gguf_framing(tokenizer, gguf, false, true, err) && prepare(tokenizer, err);
}

// GGUF has one key for stripping and collapsing spaces, as SentencePiece has one setting.
static bool save(const Tokenizer *tokenizer, GgufWriter *writer, Error *err) {
    (void)err;
    const Unigram *model = tokenizer->state;
    gguf_put_array(writer, KEY_PREFIX, "scores", GGUF_FLOAT32, tokenizer->vocabulary.rows);
    for (int id = 0; id < tokenizer->vocabulary.rows; id++)
        gguf_put_float_item(writer, (float)model->scores[id]);
    metaspace_save(&model->metaspace, writer);
    gguf_put_bool(writer, KEY_PREFIX, "remove_extra_whitespaces", model->collapses);
    if (model->charsmap.length)
        gguf_put_bytes(writer, KEY_PREFIX, "precompiled_charsmap", slice_of_buffer(&model->charsmap));
    if (tokenizer->closing == NO_TOKEN) // readers would otherwise add EOS
        gguf_put_bool(writer, KEY_PREFIX, "add_eos_token", false);
    return true;
}

const TokenizerModel UNIGRAM_MODEL = {
    .name = "Unigram",
    .gguf_model = "t5",
    .hf_type = "Unigram",
    .has_words = true,
    .state_size = sizeof(Unigram),
    .decode_json = metaspace_decode,
    .decode_gguf = metaspace_decode,
    .spell_gguf = metaspace_spell,
    .read_json = read_json,
    .read_gguf = read_gguf,
    .normalize = normalize,
    .encode = encode,
    .save = save,
    .free = free_state,
};
