// What a chat template can do, found by trying it.
#pragma once

#include "chat/formats/format.h"
#include "text/jinja/jinja.h"

// Each is a thing that the template takes, and shows in the prompt.
typedef enum {
    SHOWS_TEXT,
    SHOWS_SYSTEM,
    SHOWS_SYSTEM_ALONE, // with no user's message
    SHOWS_LATE_SYSTEM,
    SHOWS_SECOND_USER,  // two messages in a row with one role
    SHOWS_ANSWER_FIRST, // an assistant's message before any user's
    SHOWS_EMPTY_ANSWER, // an assistant's message with nothing in it
    SHOWS_REASONING,    // reasoning_content, in the last turn
    SHOWS_OLD_REASONING,
    SHOWS_TOOLS,
    SHOWS_CALL,
    SHOWS_ARGUMENTS,
    SHOWS_SECOND_CALL,
    SHOWS_ANY_ID,               // of a call; some templates demand 9 letters and digits
    SHOWS_STRAY_RESULT,         // a tool's message that follows no call
    SHOWS_USER_AFTER_RESULT,    // a user's message right after a tool's
    SHOWS_SYSTEM_BEFORE_RESULT, // the system text, when the conversation ends with a result
    ABILITIES,
} Ability;

enum { EFFORTS = 7 };
extern const char *const EFFORT_NAMES[EFFORTS]; // rising, from "none"

typedef struct {
    bool can[ABILITIES];
    bool takes_effort[EFFORTS]; // as reasoning_effort; all of them if it does not read that
    bool lacks_system_role;     // the opening instructions then go in a user's message
    bool spaces_answer;         // it or the tokenizer puts a space before an answer, so the model writes that too
    bool inlines_reasoning;     // its model reasons, but it shows past reasoning only as part of a message's content

    const char *tools_variable; // the name under which it takes tools; NULL if heron must describe them itself
    bool shows_calls;           // in a form that heron reads; otherwise heron spells calls and results as text
    ReplyFormat format;
} TemplateTraits;

// `template` may be NULL, and can then do nothing. Fails only for want of memory.
bool template_traits_find(const JinjaTemplate *template, Slice source, const Tokenizer *tokenizer, TemplateTraits *out,
                          Error *err);

// The level nearest to `name` that the template takes, the higher of two. A name that is no level is returned as it is
// if the template takes all levels. NULL leaves the choice to the template.
const char *template_traits_effort(const TemplateTraits *traits, const char *name);
