#include "api/request_copy.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "api/boundary.h"
#include "base/sizes.h"
#include "base/utf8.h"
#include "runtime/parameters.h"

enum { MAX_STOP_TOKENS = 4096, MAX_INPUTS = 1 << 20, MAX_TOOLS = 4096, MAX_CALLS = 4096 };
static const GrammarLimits GRAMMAR_LIMITS = {.grammar = 256 << 20, .matcher = 64 << 20};

static bool check_list(const char *name, const void *items, size_t count, size_t most, Error *err) {
    if (count > most)
        return FAIL(err, ERROR_LIMIT, "%zu %s are more than the limit of %zu", count, name, most);
    return items || !count || FAIL(err, ERROR_INVALID, "%s is NULL, but has a count of %zu", name, count);
}

static bool copy_text(Buffer *out, const char *name, const char *text, size_t length, Error *err) {
    if (!text)
        return !length || FAIL(err, ERROR_INVALID, "%s is NULL, but has a length of %zu", name, length);
    length = length ?: strlen(text);
    const size_t valid = utf8_valid_length(text, length);
    if (valid < length)
        return FAIL(err, ERROR_INVALID, "%s is not valid UTF-8 at byte %zu", name, valid);
    buffer_append(out, text, length);
    return !out->failed || FAIL_MEMORY(err);
}

static bool read_role(const char *role, Role *out, Error *err) {
    if (!REQUIRE(role, err))
        return false;
    for (*out = ROLE_SYSTEM; *out <= ROLE_TOOL; ++*out)
        if (strcasecmp(role, role_name(*out)) == 0)
            return true;
    *out = ROLE_SYSTEM;
    return strcasecmp(role, "developer") == 0 ||
           FAIL(err, ERROR_INVALID, "the role is '%s', but must be system, user, assistant or tool", role);
}

// `*out` stays NULL if the text is. Release it whatever the result.
static bool parse_object(const char *name, const char *text, json_object **out, Error *err) {
    if (text && !json_parse(text, strlen(text), out, err))
        return FAIL_IN(err, "%s", name);
    return !text || json_object_is_type(*out, json_type_object) ||
           FAIL(err, ERROR_INVALID, "%s must be a JSON object", name);
}

static bool copy_call(Message *message, const heron_tool_call *calls, size_t index, Error *err) {
    heron_tool_call given;
    if (!sized_read_at(&given, sizeof given, calls, index, "heron_tool_call", err) || !REQUIRE(given.name, err))
        return false;
    ToolCall *call = message_add_call(message);
    if (!call)
        return FAIL_MEMORY(err);
    return copy_text(&call->id, "the id", given.id, 0, err) && copy_text(&call->name, "the name", given.name, 0, err) &&
           parse_object("arguments", given.arguments ?: "{}", &call->arguments, err);
}

static bool copy_message(Conversation *out, const heron_message *messages, size_t index, Error *err) {
    heron_message given;
    Role role;
    if (!sized_read_at(&given, sizeof given, messages, index, "heron_message", err) ||
        !read_role(given.role, &role, err) ||
        !check_list("tool_calls", given.tool_calls, given.tool_call_count, MAX_CALLS, err))
        return false;
    if (role != ROLE_ASSISTANT && (given.reasoning || given.tool_call_count))
        return FAIL(err, ERROR_INVALID, "only an assistant's message may have reasoning or tool_calls");
    if (role != ROLE_TOOL && given.tool_call_id)
        return FAIL(err, ERROR_INVALID, "only a tool's message may have a tool_call_id");
    Message *message = conversation_add(out, role);
    if (!message)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < given.tool_call_count; i++)
        if (!copy_call(message, given.tool_calls, i, err))
            return FAIL_IN(err, "call %zu", i);
    return copy_text(&message->content, "the content", given.content, given.content_length, err) &&
           copy_text(&message->reasoning, "the reasoning", given.reasoning, 0, err) &&
           copy_text(&message->call_id, "the tool_call_id", given.tool_call_id, 0, err);
}

static bool check_tool_name(const char *name, Error *err) {
    Error cause;
    return tool_name_check(slice_of(name), &cause) || FAIL(err, cause.code, "the name %.200s", cause.message);
}

static bool copy_tool(Toolset *out, const heron_tool *tools, size_t index, Error *err) {
    heron_tool given;
    if (!sized_read_at(&given, sizeof given, tools, index, "heron_tool", err))
        return false;
    Tool tool = {.kind = TOOL_FUNCTION, .is_strict = given.is_strict};
    snprintf(tool.schema_path, sizeof tool.schema_path, "tools[%zu].parameters", index);
    Buffer name = {0}, description = {0};
    json_object *parameters = NULL;
    bool ok = copy_text(&name, "the name", given.name, 0, err) && check_tool_name(buffer_string(&name), err) &&
              copy_text(&description, "the description", given.description, 0, err) &&
              parse_object("parameters", given.parameters, &parameters, err);
    if (ok && !(tool_define(&tool, slice_of_buffer(&name), (Slice){description.data, description.length}, parameters) &&
                toolset_add(out, &tool)))
        ok = FAIL_MEMORY(err);
    json_object_put(parameters);
    buffer_free(&description);
    buffer_free(&name);
    return ok;
}

static bool copy_tools(Toolset *out, const heron_request *given, Error *err) {
    static const ToolChoice CHOICES[] = {
        [HERON_TOOLS_AUTO] = CHOICE_AUTO, [HERON_TOOLS_NONE] = CHOICE_NONE, [HERON_TOOLS_REQUIRED] = CHOICE_REQUIRED};
    if (!check_list("tools", given->tools, given->tool_count, MAX_TOOLS, err))
        return false;
    if (given->tool_choice < 0 || given->tool_choice >= (int)COUNT_OF(CHOICES))
        return FAIL(err, ERROR_INVALID, "tool_choice is %d, which is no HERON_TOOLS value", given->tool_choice);
    if (given->tool_choice == HERON_TOOLS_REQUIRED && !given->tool_count)
        return FAIL(err, ERROR_INVALID, "tool_choice requires a call, but there is no tool to call");
    if (given->tool_count && !given->message_count)
        return FAIL(err, ERROR_INVALID, "tools need messages, since the chat template shows them to the model");
    out->choice = CHOICES[given->tool_choice];
    out->one_call = given->single_tool_call;
    for (size_t i = 0; i < given->tool_count; i++)
        if (!copy_tool(out, given->tools, i, err))
            return FAIL_IN(err, "tool %zu", i);
    return true;
}

static bool copy_chat(Conversation *out, const heron_request *given, Error *err) {
    for (size_t i = 0; i < given->message_count; i++)
        if (!copy_message(out, given->messages, i, err))
            return FAIL_IN(err, "message %zu", i);
    if (given->thinking == HERON_THINKING_DEFAULT)
        return true;
    const char *arguments =
        given->thinking == HERON_THINKING_ON ? "{\"enable_thinking\": true}" : "{\"enable_thinking\": false}";
    return json_parse(arguments, strlen(arguments), &out->template_arguments, err);
}

static bool copy_input(OwnedRequest *out, const heron_request *given, const Instance *instance, Error *err) {
    if (!given->prompt == !given->message_count)
        return FAIL(err, ERROR_INVALID, "a request needs either a prompt or messages, and this has %s",
                    given->prompt ? "both" : "neither");
    if (given->thinking < HERON_THINKING_DEFAULT || given->thinking > HERON_THINKING_ON)
        return FAIL(err, ERROR_INVALID, "thinking is %d, which is no HERON_THINKING value", given->thinking);
    if (given->message_count) {
        out->request.conversation = &out->conversation;
        return instance_can_chat(instance, err) && copy_chat(&out->conversation, given, err);
    }
    if (!copy_text(&out->prompt, "the prompt", given->prompt, given->prompt_length, err))
        return false;
    out->prompt_part = (PromptPart){slice_of_buffer(&out->prompt), NO_TOKEN};
    out->request.prompt = (RawText){&out->prompt_part, .count = 1};
    return true;
}

// The struct's own fields, in which zero is always the default.
static bool copy_fields(GenerateOptions *options, const heron_request *given, Error *err) {
    const struct {
        const char *name;
        double value;
    } fields[] = {
        {"max_tokens", MAX(given->max_tokens, 0)},
        {"temperature", given->temperature},
        {"top_k", MAX(given->top_k, 0)},
        {"top_p", given->top_p},
        {"min_p", given->min_p},
        {"repeat_penalty", given->repeat_penalty},
        {"presence_penalty", given->presence_penalty},
        {"frequency_penalty", given->frequency_penalty},
    };
    options->job.sampling.seed = given->seed;
    options->needs_seed = !given->seed;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        Error cause;
        if (fields[i].value != 0 &&
            !parameter_set_number(parameter_find(fields[i].name), fields[i].value, options, &cause))
            return FAIL(err, cause.code, "%s is %g, but %.200s", fields[i].name, fields[i].value, cause.message);
    }
    return true;
}

static bool set_parameters(GenerateOptions *options, json_object *object, Error *err) {
    json_object_object_foreach (object, name, value) {
        const Parameter *parameter = parameter_find(name);
        Error cause;
        if (!parameter)
            return FAIL(err, ERROR_UNSUPPORTED, "parameters: libheron %s has none named '%.80s'", heron_version(),
                        name);
        if (value && !parameter_set_json(parameter, value, options, &cause))
            return FAIL(err, cause.code, "parameters: %s %.300s", name, cause.message);
    }
    return true;
}

static bool copy_parameters(GenerateOptions *options, const char *text, Error *err) {
    json_object *object = NULL;
    const bool ok = parse_object("parameters", text, &object, err) && (!object || set_parameters(options, object, err));
    json_object_put(object);
    options_settle_seed(options);
    return ok;
}

// A caller has no way to hear of a keyword that is not enforced, so the schema is strict. Where the answer must have a
// form, or may be a call, the reasoning leaves room for it.
static bool copy_answer_form(OwnedRequest *out, const heron_request *given, Error *err) {
    out->schema = (Schema){.is_strict = true, .path = "json_schema"};
    out->request.options.reply.answer_schema = given->json_schema ? &out->schema : NULL;
    out->request.options.reply.ensures_answer = given->json_schema || given->tool_count;
    out->request.options.reply.grammar_limits = GRAMMAR_LIMITS;
    return parse_object("json_schema", given->json_schema, &out->schema.root, err) &&
           copy_tools(&out->conversation.tools, given, err);
}

static bool copy_stop_tokens(OwnedRequest *out, const heron_request *given, int vocabulary, Error *err) {
    if (!check_list("stop_tokens", given->stop_tokens, given->stop_token_count, MAX_STOP_TOKENS, err))
        return false;
    for (size_t i = 0; i < given->stop_token_count; i++) {
        const int32_t token = given->stop_tokens[i];
        if (token < 0 || token >= vocabulary)
            return FAIL(err, ERROR_INVALID, "stop token %d is not among the model's, which run from 0 to %d", token,
                        vocabulary - 1);
        buffer_append(&out->stop_tokens, &token, sizeof token);
    }
    out->request.options.stop_tokens = (const int32_t *)out->stop_tokens.data;
    out->request.options.stop_token_count = (int)given->stop_token_count;
    return !out->stop_tokens.failed || FAIL_MEMORY(err);
}

static bool copy_stop_strings(OwnedRequest *out, const heron_request *given, Error *err) {
    if (!check_list("stop_strings", given->stop_strings, given->stop_string_count, MAX_STOP_STRINGS, err))
        return false;
    for (size_t i = 0; i < given->stop_string_count; i++) {
        const size_t start = out->stop_text.length;
        if (!copy_text(&out->stop_text, "a stop string", given->stop_strings[i], 0, err))
            return false;
        if (out->stop_text.length > start)
            out->stops[out->request.options.reply.stop_count++].length = out->stop_text.length - start;
    }
    const char *text = out->stop_text.data; // which has stopped moving
    for (int i = 0; i < out->request.options.reply.stop_count; text += out->stops[i++].length)
        out->stops[i].data = text;
    out->request.options.reply.stops = out->stops;
    return true;
}

bool request_copy(OwnedRequest *out, const heron_request *given, const Instance *instance, Error *err) {
    GenerateOptions *options = &out->request.options;
    *options = PLAIN_OPTIONS;
    options->job.logits = given->wants_logits;
    options->reports_draws = true;
    return copy_input(out, given, instance, err) && copy_answer_form(out, given, err) &&
           copy_fields(options, given, err) && copy_parameters(options, given->parameters, err) &&
           copy_stop_tokens(out, given, instance_info(instance)->vocabulary, err) && copy_stop_strings(out, given, err);
}

static bool copy_embedded(OwnedRequest *out, const heron_input *input, int vocabulary, Error *err) {
    if (!input->text == !input->tokens)
        return FAIL(err, ERROR_INVALID, "it needs either text or tokens, and has %s", input->text ? "both" : "neither");
    const size_t start = out->prompt.length;
    if (!copy_text(&out->prompt, "the text", input->text, input->text_length, err))
        return false;
    if (input->text)
        buffer_append(&out->input_parts, &(PromptPart){{NULL, out->prompt.length - start}, NO_TOKEN},
                      sizeof(PromptPart));
    for (size_t i = 0; input->tokens && i < input->token_count; i++) {
        if (input->tokens[i] < 0 || input->tokens[i] >= vocabulary)
            return FAIL(err, ERROR_INVALID, "token %d is not among the model's, which run from 0 to %d",
                        input->tokens[i], vocabulary - 1);
        buffer_append(&out->input_parts, &(PromptPart){.token = input->tokens[i]}, sizeof(PromptPart));
    }
    return !out->input_parts.failed || FAIL_MEMORY(err);
}

// Once the text and the parts have stopped moving. Every input has been read before.
static void point_at_inputs(OwnedRequest *out, const heron_embed_request *given) {
    const char *text = buffer_string(&out->prompt);
    PromptPart *parts = (PromptPart *)out->input_parts.data;
    for (size_t i = 0; parts && i < given->input_count; i++) {
        Error none;
        heron_input input;
        sized_read_at(&input, sizeof input, given->inputs, i, "heron_input", &none);
        const size_t count = input.text ? 1 : input.token_count;
        if (input.text) {
            parts->text.data = text;
            text += parts->text.length;
        }
        embeddings_set_input(out->request.embeddings, i, (RawText){parts, .count = count});
        parts += count;
    }
}

bool request_copy_inputs(OwnedRequest *out, const heron_embed_request *given, const Instance *instance, Error *err) {
    if (!check_list("inputs", given->inputs, given->input_count, MAX_INPUTS, err))
        return false;
    if (!given->input_count)
        return FAIL(err, ERROR_INVALID, "the request has no inputs");
    for (size_t i = 0; i < given->input_count; i++) {
        heron_input input;
        if (!sized_read_at(&input, sizeof input, given->inputs, i, "heron_input", err) ||
            !copy_embedded(out, &input, instance_info(instance)->vocabulary, err))
            return FAIL_IN(err, "input %zu", i);
    }
    out->request.kind = REQUEST_EMBED;
    out->request.embeddings = embeddings_new(given->input_count, (int)MIN(given->dimensions, INT_MAX));
    if (!out->request.embeddings)
        return FAIL_MEMORY(err);
    point_at_inputs(out, given);
    return true;
}

void request_free(OwnedRequest *owned) {
    embeddings_free(owned->request.embeddings);
    buffer_free(&owned->input_parts);
    json_object_put(owned->schema.root);
    conversation_free(&owned->conversation);
    buffer_free(&owned->prompt);
    buffer_free(&owned->stop_tokens);
    buffer_free(&owned->stop_text);
}
