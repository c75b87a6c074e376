#include "chat/output/untagged_calls.h"

#include <ctype.h>
#include <stdio.h>

#include "chat/output/parameter.h"

// Looks only at an object's first words, so that other JSON is soon let go.
static bool may_start_call(const CallSyntax *syntax, Lookahead *look) {
    static const char *const STARTS[] = {"{ \"arguments\"", "{ \"parameters\"", "{ \"type\" : \"function\"", NULL};
    if (lookahead_sees_any(look, STARTS))
        return true;
    if (!lookahead_sees(look, "{ \"name\" : \"*\""))
        return false;
    char name[MAX_LOOKAHEAD];
    snprintf(name, sizeof name, "%.*s", (int)look->name.length, look->name.data);
    return toolset_find(syntax->tools, name) && (lookahead_sees(look, "{ \"name\" : \"*\" , \"arguments\"") ||
                                                 lookahead_sees(look, "{ \"name\" : \"*\" , \"parameters\""));
}

// An object with further keys is data, such as a tool's definition.
static bool respell(json_object *call, const CallSyntax *syntax, Buffer *out) {
    const Tool *tool = toolset_find(syntax->tools, json_slice(json_member(call, "name")).data);
    json_object *given = call_arguments(call);
    if (!tool || !given ||
        json_object_object_length(call) != 2 + !!json_member(call, "type") + !!json_member(call, "id"))
        return false;
    Buffer arguments = {0};
    const bool is_object = parameter_convert_object(given, &arguments);
    buffer_append_string(out, out->length ? "\n" : "");
    syntax->format->write_call(tool_name(tool), slice_of_buffer(&arguments), out);
    out->failed |= arguments.failed;
    buffer_free(&arguments);
    return is_object;
}

static bool close_object(UntaggedCalls *untagged, const CallSyntax *syntax) {
    json_mender_close(&untagged->mender, &untagged->object);
    json_object *call = NULL;
    Error err = {0};
    const bool ok = json_parse(buffer_string(&untagged->object), untagged->object.length, &call, &err) &&
                    respell(call, syntax, &untagged->calls);
    untagged->object.failed |= err.code == ERROR_MEMORY;
    json_object_put(call);
    buffer_truncate(&untagged->object, 0);
    untagged->place = BETWEEN_OBJECTS;
    return ok;
}

static bool step_before_all(UntaggedCalls *untagged, const CallSyntax *syntax, Lookahead *look) {
    if (lookahead_sees(look, "```") || lookahead_sees(look, "~~~")) {
        untagged->fence = *look->text.data;
        untagged->place = IN_FIRST_FENCE;
    } else if (!look->waits) {
        untagged->place = BETWEEN_OBJECTS;
    }
    // A format whose calls have no tags anyway needs help only with a fence.
    return look->waits || untagged->fence || !syntax->format->fills_answer;
}

static bool step(UntaggedCalls *untagged, const CallSyntax *syntax, Lookahead *look) {
    const char byte = *look->text.data;
    const bool is_fence = untagged->fence && byte == untagged->fence;
    if (untagged->place == IN_OBJECT) {
        const size_t taken = json_mender_feed(&untagged->mender, look->text, &untagged->object);
        untagged->read += taken;
        return json_mender_is_open(&untagged->mender) ? taken == look->text.length : close_object(untagged, syntax);
    }
    if (untagged->place == IN_FIRST_FENCE && !is_fence) {
        untagged->place = IN_LANGUAGE;
    } else if (untagged->place == IN_LANGUAGE && !isalnum((unsigned char)byte) && byte != '_' && byte != '-' &&
               byte != ' ') {
        untagged->place = BETWEEN_OBJECTS;
    } else if (untagged->place == IN_FIRST_FENCE || untagged->place == IN_LANGUAGE || is_white_space(byte)) {
        untagged->read++;
    } else if (is_fence) {
        untagged->place = IN_LAST_FENCE;
        untagged->read++;
        return untagged->calls.length;
    } else if (untagged->place == BEFORE_ALL) {
        return step_before_all(untagged, syntax, look);
    } else if (untagged->place == BETWEEN_OBJECTS && may_start_call(syntax, look)) {
        untagged->place = IN_OBJECT;
    } else if (untagged->calls.length && !untagged->fence && lookahead_sees_any(look, syntax->format->trailers)) {
        untagged->read += look->length;
    } else {
        return look->waits;
    }
    return true;
}

static bool read_answer(UntaggedCalls *untagged, const CallSyntax *syntax, bool has_ended) {
    const Slice answer = slice_of_buffer(&untagged->answer);
    Lookahead look = {0};
    while (untagged->read < answer.length && !look.waits) {
        look = (Lookahead){{answer.data + untagged->read, answer.length - untagged->read}, .has_ended = has_ended};
        if (!step(untagged, syntax, &look))
            return false;
    }
    return true;
}

bool untagged_calls_feed(UntaggedCalls *untagged, const CallSyntax *syntax, Slice text) {
    buffer_append(&untagged->answer, text.data, text.length);
    return read_answer(untagged, syntax, false);
}

bool untagged_calls_finish(UntaggedCalls *untagged, const CallSyntax *syntax) {
    if (!read_answer(untagged, syntax, true))
        return false;
    if (untagged->place == IN_OBJECT)
        return !json_mender_is_midway(&untagged->mender) && close_object(untagged, syntax);
    return untagged->calls.length;
}

bool untagged_calls_failed(const UntaggedCalls *untagged) {
    return untagged->answer.failed || untagged->object.failed || untagged->calls.failed;
}

void untagged_calls_free(UntaggedCalls *untagged) {
    buffer_free(&untagged->answer);
    buffer_free(&untagged->object);
    buffer_free(&untagged->calls);
    json_mender_free(&untagged->mender);
}
