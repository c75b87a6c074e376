// Steers a reply's tokens: closes reasoning that goes on too long or would end with no answer, and holds the answer to
// its grammar. The reply parser tells it where the reply stands.
#pragma once

#include "chat/output/reply_parser.h"
#include "text/grammar/matcher.h"

// What the constraints of one model's replies share.
typedef struct {
    const Tokenizer *tokenizer;
    const uint64_t *non_eos_mask; // a bit for each token that does not end a reply
    TokenIndex **token_index;     // built when a grammar first needs it, and freed by the model's owner
} ConstraintVocabulary;

typedef struct {
    ConstraintVocabulary vocabulary;
    const ReplyOptions *options;

    int32_t open_token;   // lets the model open its reasoning under a grammar; NO_TOKEN if that marker is spelled
    int32_t close_token;  // is taken in place of an end of turn inside the reasoning
    int reasoning_tokens; // so far, with its markers
    int budget;           // for the reasoning
    TokenList closing;    // forced once the budget is spent
    size_t closed;        // how many of the closing tokens have been forced
    int unanswered;       // for so many more tokens, a reply that has no answer yet may not end

    // The grammar, its matcher and the mask are NULL if any answer will do.
    Grammar *grammar;
    Matcher *matcher;
    uint64_t *mask;     // room to change the matcher's mask in
    bool has_free_text; // the grammar allows any text in which no call starts
    bool is_suspended;  // the free text is in a quote, where calls may be shown as the model likes
} Constraint;

// May take long, so it is not for the engine's thread. Borrows `options`. `room` is the most tokens that the reply can
// have. `*blames_field` is set if the error's message starts with the path of a schema's keyword. Free the constraint
// whatever the result.
bool constraint_init(Constraint *constraint, ConstraintVocabulary vocabulary, const ReplyOptions *options,
                     const ReplyStart *start, int room, bool *blames_field, Error *err);
void constraint_free(Constraint *constraint); // also takes a zeroed one

// For the reply parser, which must not outlive the constraint. Zeroed if there is no grammar.
CallCheck constraint_call_check(Constraint *constraint);

// Before each token.
bool constraint_steer(Constraint *constraint, const ReplyParser *parser, Steering *out, Error *err);

// After the parser has taken the token.
void constraint_take(Constraint *constraint, const ReplyParser *parser, const Draw *draw);
