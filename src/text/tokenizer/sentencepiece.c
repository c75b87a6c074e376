// SentencePiece's BPE with byte fallback: characters merge, and one that is no piece is spelled as <0xNN> tokens.
// GGUF ranks a pair by the score of the piece that it makes, and tokenizer.json has a table of merges.
#include <stdlib.h>
#include <string.h>

#include "text/tokenizer/metaspace.h"

typedef struct {
    Merges merges;
    Metaspace metaspace;
} SentencePiece;

static bool normalize(const Tokenizer *tokenizer, Slice text, Buffer *out) {
    const SentencePiece *model = tokenizer->state;
    if (model->metaspace.prefix == PREFIX_ALWAYS)
        buffer_append_string(out, " ");
    metaspace_append(text, out);
    return !out->failed;
}

static bool encode_part(Encoder *encoder, Slice text, Error *err) {
    const SentencePiece *model = encoder->tokenizer->state;
    return merges_apply(&model->merges, text, &encoder->merge_scratch, encoder->out) || FAIL_MEMORY(err);
}

static bool encode(Encoder *encoder, Slice text, Error *err) {
    const SentencePiece *model = encoder->tokenizer->state;
    return metaspace_encode(&model->metaspace, encoder, text, encode_part, err);
}

// Every byte that UTF-8 uses needs a token, or text would be lost.
static bool prepare(Tokenizer *tokenizer, Error *err) {
    SentencePiece *model = tokenizer->state;
    metaspace_finish(&model->metaspace, tokenizer);
    merges_init(&model->merges, &tokenizer->vocabulary, true);
    for (int byte = 0; byte <= 0xf4; byte++)
        if (model->merges.byte_tokens[byte] == NO_TOKEN && byte != 0xc0 && byte != 0xc1)
            return FAIL(err, ERROR_UNSUPPORTED, "SentencePiece needs byte fallback, but there is no token <0x%02X>",
                        byte);
    return true;
}

static void free_state(void *state) {
    SentencePiece *model = state;
    merges_free(&model->merges);
}

// Reading tokenizer.json.

static bool read_normalizer(void *user, const char *type, json_object *step, Error *err) {
    SentencePiece *model = user;
    if (strcmp(type, "Prepend") == 0 && slice_equals(json_slice(json_member(step, "prepend")), METASPACE))
        model->metaspace.prefix = PREFIX_ALWAYS;
    else if (strcmp(type, "Replace") == 0 &&
             slice_equals(json_slice(json_member(json_member(step, "pattern"), "String")), " ") &&
             slice_equals(json_slice(json_member(step, "content")), METASPACE))
        model->metaspace.maps_spaces = true;
    else
        return FAIL(err, ERROR_UNSUPPORTED,
                    "this '%s' normalizer is not supported, only Prepend of U+2581 and Replace of spaces by it", type);
    return true;
}

static bool read_json(Tokenizer *tokenizer, json_object *root, Error *err) {
    SentencePiece *model = tokenizer->state;
    json_object *json = json_member(root, "model");
    if (!read_normalizers(root, read_normalizer, model, err) || !metaspace_read_json(&model->metaspace, root, err))
        return false;
    if (model->metaspace.maps_white_space)
        return FAIL(err, ERROR_UNSUPPORTED, "WhitespaceSplit with byte_fallback is not supported");
    if (json_flag(json, "ignore_merges", false))
        return FAIL(err, ERROR_UNSUPPORTED, "ignore_merges with byte_fallback is not supported");
    tokenizer->unknown = tokenizer_find_spelled(tokenizer, json_slice(json_member(json, "unk_token")));
    return prepare(tokenizer, err) && read_json_merges(tokenizer, json, &model->merges, err);
}

// GGUF.

// llama.cpp's converter gives all pieces one score when it has only tokenizer.json. Their ids are in the order in which
// training found them, which is what the scores would have said.
static void repair_scores(const Vocabulary *vocabulary, float *scores) {
    const float *first = NULL;
    for (int id = 0; id < vocabulary->size; id++) {
        if (vocabulary->entries[id].form != FORM_PIECE)
            continue;
        first = first ?: &scores[id];
        if (scores[id] != *first)
            return;
    }
    for (int id = 0; id < vocabulary->size; id++)
        scores[id] = (float)-id;
}

static bool read_gguf(Tokenizer *tokenizer, const Gguf *gguf, Error *err) {
    SentencePiece *model = tokenizer->state;
    if (tokenizer->bos == NO_TOKEN)
        tokenizer->bos = tokenizer_find_added(tokenizer, "<s>");
    if (tokenizer->eos == NO_TOKEN)
        tokenizer->eos = tokenizer_find_added(tokenizer, "</s>");
    // Gemma puts no space before a text, which Ollama's converter does not write down.
    const bool adds_prefix = tokenizer_find_added(tokenizer, "<start_of_turn>") == NO_TOKEN;
    if (!metaspace_read_gguf(&model->metaspace, gguf, adds_prefix, err) || !prepare(tokenizer, err) ||
        !read_gguf_scores(tokenizer, gguf, &model->merges.scores, err))
        return false;
    repair_scores(&tokenizer->vocabulary, model->merges.scores);
    return read_gguf_framing(tokenizer, gguf, true, false, err);
}

// A table of merges is saved as scores: each piece gets minus the rank of the first merge that makes it.
static bool save(const Tokenizer *tokenizer, GgufWriter *writer, Error *err) {
    const SentencePiece *model = tokenizer->state;
    const Merges *merges = &model->merges;
    const int rows = tokenizer->vocabulary.rows;
    for (int id = 0; model->metaspace.splits && id < tokenizer_size(tokenizer); id++) {
        const Slice bytes = tokenizer_bytes(tokenizer, id);
        if (tokenizer->vocabulary.entries[id].form == FORM_PIECE && memchr(bytes.data + 1, ' ', bytes.length - 1))
            return FAIL(err, ERROR_UNSUPPORTED, "a GGUF cannot describe a Metaspace that splits text before BPE");
    }
    float *scores = malloc((size_t)rows * sizeof *scores);
    if (!scores)
        return FAIL_MEMORY(err);
    for (int id = 0; id < rows; id++)
        scores[id] = merges->scores && id < tokenizer_size(tokenizer) ? merges->scores[id] : -(float)merges->count;
    for (uint32_t rank = merges->count; rank--;)
        scores[merges->by_rank[rank].result] = -(float)rank;
    gguf_put_array(writer, KEY_PREFIX, "scores", GGUF_FLOAT32, rows);
    for (int id = 0; id < rows; id++)
        gguf_put_float_item(writer, scores[id]);
    free(scores);
    metaspace_save(&model->metaspace, writer);
    return true;
}

const TokenizerModel SENTENCEPIECE_MODEL = {
    .name = "SentencePiece BPE",
    .gguf_model = "llama",
    .hf_type = "BPE",
    .byte_fallback = true,
    .has_words = true,
    .state_size = sizeof(SentencePiece),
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
