#include "api/request_copy.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "api/boundary.h"
#include "base/sizes.h"
#include "base/utf8.h"
#include "runtime/parameters.h"

enum { MAX_STOP_TOKENS = 4096, MAX_INPUTS = 1 << 20 };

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

static bool copy_message(Conversation *out, const heron_message *messages, size_t index, Error *err) {
    heron_message given;
    Role role;
    if (!sized_read_at(&given, sizeof given, messages, index, "heron_message", err) ||
        !read_role(given.role, &role, err))
        return false;
    Message *message = conversation_add(out, role);
    return message ? copy_text(&message->content, "the content", given.content, given.content_length, err)
                   : FAIL_MEMORY(err);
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

static bool check_list(const char *name, const void *items, size_t count, size_t most, Error *err) {
    if (count > most)
        return FAIL(err, ERROR_LIMIT, "%zu %s are more than the limit of %zu", count, name, most);
    return items || !count || FAIL(err, ERROR_INVALID, "%s is NULL, but has a count of %zu", name, count);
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
    if (!copy_input(out, given, instance, err) || !copy_fields(options, given, err))
        return false;
    options_settle_seed(options);
    return copy_stop_tokens(out, given, instance_info(instance)->vocabulary, err) && copy_stop_strings(out, given, err);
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
    conversation_free(&owned->conversation);
    buffer_free(&owned->prompt);
    buffer_free(&owned->stop_tokens);
    buffer_free(&owned->stop_text);
}
