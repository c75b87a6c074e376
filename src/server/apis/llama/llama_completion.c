// /completion.
#include "server/apis/llama/llama.h"
#include "server/apis/openai/openai.h"
#include "server/core/unsupported.h"
#include "server/core/wire.h"

static const Unsupported REFUSED[] = {
    {"n", "1"}, {"include_stop_str_in_output", "false"}, {"no_stop_trim", "false"}, {0}};

static bool read_completion(const Field *body, Query *query, ApiError *error) {
    return query_add_prompts(query, field_member(body, "prompt"), error) && unsupported_check(body, REFUSED, error) &&
           openai_read_settings(body, false, query, error) && llama_read_settings(body, query, error);
}

// The members that a token's event shares with the event that ends the reply.
static void open_object(const Answer *answer, bool is_end, Buffer *out) {
    const Choice *choice = &answer->choice;
    const Query *query = answer->query;
    buffer_printf(out, "{\"index\":%zu", choice->index);
    wire_member(",\"content\":", slice_of_buffer(&choice->text), out);
    buffer_append_string(out, ",\"tokens\":[");
    for (size_t i = 0; (query->stream || query->lists_tokens) && i < choice->tokens.count; i++)
        buffer_printf(out, "%s%d", i ? "," : "", choice->tokens.ids[i]);
    buffer_printf(out, "],\"stop\":%s,\"id_slot\":%d,\"tokens_predicted\":%d,\"tokens_evaluated\":%d",
                  wire_bool(is_end), choice->progress->slot, choice->drawn_tokens, choice->prompt_tokens);
    if (choice->logprobs.count) {
        buffer_append_string(out, ",\"completion_probabilities\":");
        openai_write_token_list(&choice->logprobs, true, out);
    }
}

static void write_prompt(const Answer *answer, Buffer *out) {
    Buffer text = {0};
    raw_text_decode(instance_model(answer->instance)->tokenizer, query_prompt(answer->query, answer->choice.index),
                    true, &text);
    wire_member(",\"prompt\":", slice_of_buffer(&text), out);
    out->failed |= text.failed;
    buffer_free(&text);
}

static void write_end(const Answer *answer, const Event *end, Buffer *out) {
    const JobResult *result = end->result;
    const InstanceInfo *model = instance_info(answer->instance);
    const int length = result->prompt_tokens + result->reply_tokens;
    const bool limited = result->reason == FINISH_LENGTH;
    const char *stop_type = limited                         ? "limit"
                            : end->stop_string.length       ? "word"
                            : result->reason == FINISH_STOP ? "eos"
                                                            : "none";
    open_object(answer, true, out);
    wire_member(",\"model\":", slice_of(answer->model_name), out);
    write_prompt(answer, out);
    buffer_append_string(out, ",\"generation_settings\":");
    llama_write_settings(answer->query, model, true, out);
    buffer_printf(out, ",\"has_new_line\":%s,\"truncated\":%s,\"stop_type\":\"%s\"",
                  wire_bool(answer->choice.has_newline), wire_bool(limited && length == model->engine.context),
                  stop_type);
    wire_member(",\"stopping_word\":", end->stop_string, out);
    // The last token never goes through the model.
    buffer_printf(out, ",\"tokens_cached\":%d", length - (result->reply_tokens > 0));
    openai_write_timings(result, 1, out);
    buffer_append_string(out, "}");
}

// Several prompts give an array.
static void write_whole(const Answer *answer, const Event *end, Buffer *out) {
    const bool several = answer->query->prompts.count > 1;
    buffer_append_string(out, !several ? "" : answer->choice.index ? "," : "[");
    write_end(answer, end, out);
    buffer_append_string(out, several && answer->choice.is_last ? "]" : "");
}

static void write_event(Answer *answer, const Event *event, Buffer *out) {
    if (event->kind == EVENT_START)
        return;
    buffer_append_string(out, "data: ");
    if (event->kind == EVENT_END) {
        write_end(answer, event, out);
    } else {
        open_object(answer, false, out);
        buffer_append_string(out, "}");
    }
    buffer_append_string(out, "\n\n");
}

const Protocol LLAMA_COMPLETION = {read_completion, .write_whole = write_whole, write_event, .streams_draws = true};
