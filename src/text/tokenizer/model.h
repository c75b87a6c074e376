// The interface of a tokenizer kind, and the parts that all kinds share.
//
// Text is cut at added tokens. The kind then normalises each stretch between them, and encodes it. Loading fills the
// vocabulary first, with each token decoded to the bytes that it stands for, and then has the kind read its own
// settings.
#pragma once

#include "base/json.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/vocabulary.h"

#define KEY_PREFIX "tokenizer.ggml"
#define KEY(name) KEY_PREFIX "." name

// One call of tokenizer_encode. A kind may use the scratch fields as it likes.
typedef struct {
    const Tokenizer *tokenizer;
    TokenList *out;
    bool at_start;     // no added token precedes the text that is being encoded
    Buffer normalized; // the current stretch
    Buffer text_scratch, table_scratch;
    MergeScratch merge_scratch;
} Encoder;

// Appends the tokens of valid UTF-8 that is not empty. It may stop, with either result, once the token list overflows.
typedef bool StretchEncoder(Encoder *encoder, Slice text, Error *err);

typedef struct {
    const char *name;       // for people
    const char *gguf_model; // the value of tokenizer.ggml.model
    const char *hf_type;    // the value of model.type in tokenizer.json
    bool byte_fallback;     // tokenizer.json sets model.byte_fallback, and <0xNN> stands for a byte
    bool has_words;         // added tokens that are no markup, such as "\n\n", form in any text: see FORM_WORD
    size_t state_size;      // of Tokenizer.state, which starts zeroed

    SpellingDecoder *decode_json, *decode_gguf;
    void (*spell_gguf)(Slice bytes, Buffer *out); // the inverse of decode_gguf
    const char *gguf_added_prefix;                // what GGUF puts before added tokens that are not control, or NULL

    // The vocabulary is complete when these run. For GGUF, so are the ids that the file's keys give.
    bool (*read_json)(Tokenizer *, json_object *root, Error *);
    bool (*read_gguf)(Tokenizer *, const Gguf *, Error *);

    // Appends the normal form of valid UTF-8, and gives false when out of memory.
    bool (*normalize)(const Tokenizer *, Slice text, Buffer *out);
    StretchEncoder *encode; // for normalised text

    // Writes the keys that read_gguf reads.
    bool (*save)(const Tokenizer *, GgufWriter *, Error *);
    void (*free)(void *state); // also after a failed load; may be NULL
} TokenizerModel;

extern const TokenizerModel BPE_MODEL, SENTENCEPIECE_MODEL, WORDPIECE_MODEL, UNIGRAM_MODEL;
extern const TokenizerModel *const TOKENIZER_MODELS[]; // ends with NULL

struct Tokenizer {
    const TokenizerModel *model;
    void *state;
    Vocabulary vocabulary;
    AddedTokens added;            // sought in the text as it is given
    AddedTokens normalized_words; // sought in each stretch after it is normalised
    bool adds_bos;
    bool prefixes_space; // encoding puts a space before a text, so decoding takes one away
    int32_t bos, eos, closing, unknown;
};

// tokenizer.c

bool tokenizer_set_model(Tokenizer *tokenizer, const TokenizerModel *model, Error *err);

typedef struct {
    int64_t id;
    Slice text;
    bool special;
    bool normalized; // if it is a word, the caller will pass it to tokenizer_index_word
    bool lstrip, rstrip;
} AddedToken;

bool tokenizer_add_added(Tokenizer *tokenizer, const AddedToken *token, Error *err);
bool tokenizer_add_piece(Tokenizer *tokenizer, int64_t id, Slice spelling, SpellingDecoder *decode, Error *err);

// Has a word sought in normalised text, once the kind has read its settings. With `normalizes`, `text` is normalised
// first.
bool tokenizer_index_word(Tokenizer *tokenizer, int32_t id, Slice text, bool normalizes, Error *err);

// Whether a token with this text is a control token whatever its file says.
bool is_turn_delimiter(Slice text);

// An id that names no token is ignored: no reply can hold it.
void tokenizer_add_stop(Tokenizer *tokenizer, int64_t id);

// Whether the token ends a reply whatever its file says.
bool tokenizer_stops_by_text(const Tokenizer *tokenizer, int32_t id);

bool encoder_append(Encoder *encoder, int32_t token, Error *err);

// folder.c

bool tokenizer_read_folder(Tokenizer *tokenizer, const char *folder, Error *err);

// The added token or the piece that tokenizer.json spells so, or NO_TOKEN.
int32_t tokenizer_find_spelled(const Tokenizer *tokenizer, Slice spelling);

// Call the reader for each step of tokenizer.json's normalizer or pre-tokenizer, in order.
typedef bool StepReader(void *user, const char *type, json_object *step, Error *err);
bool read_normalizers(json_object *root, StepReader *reader, void *user, Error *err);
bool read_pre_tokenizers(json_object *root, StepReader *reader, void *user, Error *err);

// Fills and finishes `merges` from the `model` object of a BPE tokenizer.json.
bool read_json_merges(const Tokenizer *tokenizer, json_object *model, Merges *merges, Error *err);

// A member's truth, or `absent` if it is missing or null. Strings that are not empty and numbers but 0 are true.
bool json_flag(json_object *object, const char *key, bool absent);

// gguf.c

bool tokenizer_read_gguf(Tokenizer *tokenizer, const Gguf *gguf, Error *err);
bool require_key(const Gguf *gguf, const char *key, Error *err);

// An absent key leaves `*out` as it was.
bool read_gguf_id(const Tokenizer *tokenizer, const Gguf *gguf, const char *key, int32_t *out, Error *err);

// Reads whether BOS opens a text and EOS closes it. The arguments hold where the file does not say.
bool read_gguf_framing(Tokenizer *tokenizer, const Gguf *gguf, bool adds_bos, bool adds_eos, Error *err);

// `*out` is malloc'd, and has a score for each token.
bool read_gguf_scores(const Tokenizer *tokenizer, const Gguf *gguf, float **out, Error *err);
