// What a chat template can do, found by trying it.
#pragma once

#include "chat/formats/call_format.h"
#include "text/jinja/jinja.h"

// Each is a thing that the template takes, and shows in the prompt.
typedef enum {
    SHOWS_TEXT,
    SHOWS_SYSTEM,
    SHOWS_SYSTEM_ALONE, // with no user's message
    SHOWS_LATE_SYSTEM,
    SHOWS_SECOND_USER, // two messages in a row with one role
    SHOWS_OLD_REASONING,
    SHOWS_TOOLS,
    SHOWS_CALL,
    SHOWS_ARGUMENTS,
    SHOWS_SECOND_CALL,
    ABILITIES,
} Ability;

enum { EFFORTS = 7 };
extern const char *const EFFORT_NAMES[EFFORTS]; // rising, from "none"

typedef struct {
    bool can[ABILITIES];
    bool takes_effort[EFFORTS]; // as reasoning_effort; all of them if it does not read that
    bool lacks_system_role;     // so the opening instructions go in a user's message
    bool has_call_format;       // otherwise heron describes the tools itself, and asks for CALLS_JSON
    CallFormat call_format;
} TemplateTraits;

// `template` may be NULL, and can then do nothing. Fails only for want of memory.
bool template_traits_find(const JinjaTemplate *template, TemplateTraits *out, Error *err);

// The level nearest to `name` that the template takes, the higher of two. A name that is no level is returned as it is
// if the template takes all levels. NULL leaves the choice to the template.
const char *template_traits_effort(const TemplateTraits *traits, const char *name);
