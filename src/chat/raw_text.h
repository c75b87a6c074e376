// Text to tokens and back, with no template.
#pragma once

#include "text/tokenizer.h"

typedef struct {
    Slice text;
    int32_t token; // stands in place of the text, unless it is NO_TOKEN; below tokenizer_size
} PromptPart;

typedef struct {
    const PromptPart *parts;
    size_t count;
    bool omits_bos;        // otherwise a prompt that opens with text gets the model's BOS, if it lacks it
    bool control_is_plain; // the spelling of a control token is text like any other
} RawText;

// Each part is encoded by itself. Free `out`, whatever the result.
bool raw_text_encode(const Tokenizer *tokenizer, RawText text, TokenList *out, Error *err);

// As raw_text_encode, for a text that nothing continues. A tokenizer with a closing token, such as BERT's [SEP], puts
// both of its ends around any text, as transformers does: even an empty one, or one that spells them itself.
bool raw_text_encode_closed(const Tokenizer *tokenizer, RawText text, TokenList *out, Error *err);

// Appends valid UTF-8: a broken character becomes U+FFFD, as it does in a reply. The space that a tokenizer puts before
// a text is shown only with the control tokens.
void raw_text_decode(const Tokenizer *tokenizer, RawText text, bool shows_control, Buffer *out);
