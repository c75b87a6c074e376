// Text to tokens and back, for every kind of tokenizer.
// A loaded tokenizer never changes, so any number of threads may use it.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "format/gguf.h"
#include "format/gguf_writer.h"
#include "text/origin.h"

enum { NO_TOKEN = -1, MAX_VOCABULARY = 1 << 21 };

typedef struct {
    int32_t *ids; // malloc'd
    size_t count, capacity;
    size_t limit; // if not 0, encoding stops soon after there are more, and leaves out the rest of the text
} TokenList;

static inline bool token_list_overflows(const TokenList *list) {
    return list->limit && list->count > list->limit;
}

typedef enum {
    TOKEN_TEXT,
    TOKEN_MARKER,  // added, and shown as text: <think>, <tool_call>
    TOKEN_CONTROL, // added, and never shown: <|im_start|>
    TOKEN_UNUSED,  // a padding row of the embedding
} TokenKind;

typedef struct Tokenizer Tokenizer;

// A model's files: exactly one of the first two is set.
typedef struct {
    const Gguf *gguf;
    const char *folder;
    int vocabulary; // the rows of the model's embedding
} TokenizerSource;

// Keeps no reference to the source.
Tokenizer *tokenizer_load(TokenizerSource source, Error *err);
void tokenizer_free(Tokenizer *tokenizer);

// The kind, for people: "byte-level BPE", "WordPiece".
const char *tokenizer_name(const Tokenizer *tokenizer);

// The kind, as tokenizer.ggml.model names it.
const char *tokenizer_gguf_model(const Tokenizer *tokenizer);

// Writes the tokenizer.ggml keys. A tokenizer that they cannot describe is refused.
bool tokenizer_put_gguf(const Tokenizer *tokenizer, GgufWriter *writer, Error *err);

// Appends the tokens of UTF-8 `text`, adding no BOS. `origins` has a TextOrigin for each byte; NULL means
// ORIGIN_TEMPLATE throughout.
bool tokenizer_encode(const Tokenizer *tokenizer, Slice text, const uint8_t *origins, TokenList *out, Error *err);

// One more than the highest id that is not padding; never above the model's vocabulary.
int tokenizer_size(const Tokenizer *tokenizer);

// A token's bytes, which may be part of a character. Empty for padding.
Slice tokenizer_bytes(const Tokenizer *tokenizer, int32_t token);
TokenKind tokenizer_kind(const Tokenizer *tokenizer, int32_t token);

// Whether it puts a space before a text, so that a space at the front of a text's first token is no part of the text.
bool tokenizer_prefixes_space(const Tokenizer *tokenizer);

// What text becomes if no token spells it, or NO_TOKEN. It is the one control token that users' text can yield.
int32_t tokenizer_unknown(const Tokenizer *tokenizer);

// The added token with this text, or NO_TOKEN.
int32_t tokenizer_find_added(const Tokenizer *tokenizer, const char *text);

// What templates know as bos_token and eos_token, or NO_TOKEN.
int32_t tokenizer_bos(const Tokenizer *tokenizer);
int32_t tokenizer_eos(const Tokenizer *tokenizer);

// Whether a raw prompt starts with BOS. Chat templates print it themselves.
bool tokenizer_adds_bos(const Tokenizer *tokenizer);

// The token that follows a whole text, as when it is embedded, or NO_TOKEN. A prompt is continued, and gets none.
int32_t tokenizer_closing(const Tokenizer *tokenizer);

// Whether the token ends a reply.
bool tokenizer_is_stop(const Tokenizer *tokenizer, int32_t token);
