// Writes a tokenizer as a GGUF file's metadata.
#include <string.h>

#include "base/sizes.h"
#include "text/tokenizer/load.h"
#include "text/tokenizer/presets.h"

#define PREFIX "tokenizer.ggml"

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
    const bool ok = preset_fill_splitter(preset, &named, err) &&
                    splitter_run(own, slice_of(PROBE), note_cut, &own_cuts, err) &&
                    splitter_run(&named, slice_of(PROBE), note_cut, &named_cuts, err);
    *alike = own_cuts.length == named_cuts.length &&
             memcmp(buffer_string(&own_cuts), buffer_string(&named_cuts), own_cuts.length) == 0;
    splitter_free(&named);
    buffer_free(&own_cuts);
    buffer_free(&named_cuts);
    return ok;
}

static bool put_preset(const Tokenizer *tokenizer, GgufWriter *writer, Error *err) {
    for (const Preset *preset = PRESETS; preset->names[0]; preset++) {
        bool alike;
        if (!cuts_alike(preset, &tokenizer->splitter, &alike, err))
            return false;
        if (alike && preset->ignores_merges == tokenizer->ignores_merges) {
            gguf_put_string(writer, PREFIX, "pre", preset->names[0]);
            if (tokenizer->normalizes || preset->normalizes)
                gguf_put_bool(writer, PREFIX, "normalizer.nfc", tokenizer->normalizes);
            return true;
        }
    }
    return FAIL(err, ERROR_UNSUPPORTED, "a GGUF cannot describe this pre-tokenizer, which is none of " PRESET_NAMES);
}

static void put_spelling(GgufWriter *writer, Buffer *spelling) {
    gguf_put_text_item(writer, (Slice){buffer_string(spelling), spelling->length});
    buffer_truncate(spelling, 0);
}

static bool put_vocabulary(const Tokenizer *tokenizer, GgufWriter *writer, Error *err) {
    static const int32_t TYPES[] = {[TOKEN_TEXT] = TYPE_NORMAL,
                                    [TOKEN_MARKER] = TYPE_USER_DEFINED,
                                    [TOKEN_CONTROL] = TYPE_CONTROL,
                                    [TOKEN_UNUSED] = TYPE_UNUSED};
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    const Merges *merges = &tokenizer->merges;
    Buffer spelling = {0};
    gguf_put_array(writer, PREFIX, "tokens", GGUF_STRING, vocabulary->rows);
    for (int id = 0; id < vocabulary->rows; id++) {
        if (vocabulary_kind(vocabulary, id) == TOKEN_UNUSED)
            buffer_printf(&spelling, "[PAD%d]", id);
        else
            vocabulary_spell(vocabulary, id, &spelling);
        put_spelling(writer, &spelling);
    }
    gguf_put_array(writer, PREFIX, "token_type", GGUF_INT32, vocabulary->rows);
    for (int id = 0; id < vocabulary->rows; id++)
        gguf_put_integer_item(writer, TYPES[vocabulary_kind(vocabulary, id)]);
    gguf_put_array(writer, PREFIX, "merges", GGUF_STRING, (int)merges->count);
    for (uint32_t rank = 0; rank < merges->count; rank++) {
        vocabulary_spell(vocabulary, merges->by_rank[rank].left, &spelling);
        buffer_append_string(&spelling, " ");
        vocabulary_spell(vocabulary, merges->by_rank[rank].right, &spelling);
        put_spelling(writer, &spelling);
    }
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
        gguf_put_integer(writer, PREFIX, KEYS[used++], eos);
    for (int id = 0; id < tokenizer_size(tokenizer) && used < COUNT_OF(KEYS); id++)
        if (id != eos && tokenizer_is_stop(tokenizer, id) && !(used && load_stops_by_text(tokenizer, id)))
            gguf_put_integer(writer, PREFIX, KEYS[used++], id);
    if (tokenizer->closing != NO_TOKEN)
        gguf_put_bool(writer, PREFIX, "add_eos_token", true);
}

bool tokenizer_put_gguf(const Tokenizer *tokenizer, GgufWriter *writer, Error *err) {
    gguf_put_string(writer, PREFIX, "model", "gpt2");
    if (!put_preset(tokenizer, writer, err) || !put_vocabulary(tokenizer, writer, err))
        return false;
    if (tokenizer->bos != NO_TOKEN)
        gguf_put_integer(writer, PREFIX, "bos_token_id", tokenizer->bos);
    gguf_put_bool(writer, PREFIX, "add_bos_token", tokenizer_adds_bos(tokenizer));
    put_stops(tokenizer, writer);
    return true;
}
