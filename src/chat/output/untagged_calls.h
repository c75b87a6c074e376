// Recognises an answer that is nothing but calls in JSON with no tags, perhaps in one code fence.
#pragma once

#include "chat/output/call_parser.h"

// Zeroed, the start of an answer.
typedef struct {
    enum { BEFORE_ALL, IN_FIRST_FENCE, IN_LANGUAGE, BETWEEN_OBJECTS, IN_OBJECT, IN_LAST_FENCE } place;
    Buffer answer; // so far
    size_t read;   // bytes of the answer
    char fence;    // the character of the code fence, or 0
    JsonMender mender;
    Buffer object;
    Buffer calls; // the whole calls so far, as the format spells them
} UntaggedCalls;

// False once the answer is something else.
bool untagged_calls_feed(UntaggedCalls *untagged, const CallSyntax *syntax, Slice text);

// Whether the answer, which has ended by itself, is `calls`.
bool untagged_calls_finish(UntaggedCalls *untagged, const CallSyntax *syntax);

bool untagged_calls_failed(const UntaggedCalls *untagged); // for want of memory
void untagged_calls_free(UntaggedCalls *untagged);
