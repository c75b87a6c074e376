// The tags that began with the Hermes and Qwen models, and that many others use. heron also asks for this form of call
// where a template has none of its own.
#pragma once

#include "chat/formats/format.h"

#define HERMES_CALL_OPEN "<tool_call>"
#define HERMES_CALL_CLOSE "</tool_call>"
#define HERMES_RESULT_OPEN "<tool_response>"
#define HERMES_RESULT_CLOSE "</tool_response>"
#define HERMES_FREE_TEXT "^(?![^]*" HERMES_CALL_OPEN ")"

extern const ReasoningFormat THINK_TAGS;
extern const char *const HERMES_TRAILERS[], *const HERMES_RESTARTS[];

// heron's own instruction stands before and after the tools' definitions, which have a line each.
extern const char HERMES_TOOLS_OPENING[], HERMES_TOOLS_CLOSING[];

// A model that was trained on one of the two forms inside these tags sometimes writes the other, so each format also
// tries the other's opening.
bool hermes_read_json_opening(CallParser *parser, Lookahead *look);
bool qwen_xml_read_tagged_opening(CallParser *parser, Lookahead *look);
