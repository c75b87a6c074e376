// llama-server's routes, and its ways where they differ from heron's.
#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"
#include "server/apis/llama/llama.h"
#include "server/apis/openai/openai.h"
#include "server/core/wire.h"

// llama.cpp's number for the kind of tokenizer, or 0 for one that it lacks.
static int vocab_type(const Tokenizer *tokenizer) {
    static const char *const GGUF_MODELS[] = {"llama", "gpt2", "bert", "t5"};
    for (size_t i = 0; i < COUNT_OF(GGUF_MODELS); i++)
        if (strcmp(tokenizer_gguf_model(tokenizer), GGUF_MODELS[i]) == 0)
            return (int)i + 1;
    return 0;
}

static void write_model_members(const Service *service, Buffer *out) {
    const InstanceInfo *info = instance_info(service->instance);
    wire_member(",\"aliases\":[", slice_of(service->model_name), out);
    buffer_append_string(
        out, "],\"tags\":[],\"architecture\":{\"input_modalities\":[\"text\"],\"output_modalities\":[\"text\"]}");
    buffer_printf(out, ",\"meta\":{\"vocab_type\":%d,\"n_vocab\":%d,\"n_ctx\":%d,\"n_ctx_train\":%d,\"n_embd\":%d",
                  vocab_type(instance_model(service->instance)->tokenizer), info->config.vocabulary,
                  info->engine.context, info->config.trained_context, info->config.width);
    buffer_printf(out, ",\"n_params\":%" PRIu64 ",\"size\":%" PRIu64 ",\"ftype\":\"%s\"}", info->parameters,
                  info->weight_bytes, info->type_name);
}

// The list under "models" is for Ollama's clients, and llama-server too leaves most of it empty.
static void write_second_list(const Service *service, Buffer *out) {
    const InstanceInfo *info = instance_info(service->instance);
    wire_member(",\"models\":[{\"name\":", slice_of(service->model_name), out);
    wire_member(",\"model\":", slice_of(service->model_name), out);
    buffer_append_string(out,
                         ",\"type\":\"model\",\"capabilities\":[\"completion\"],\"modified_at\":\"\",\"size\":\"\","
                         "\"digest\":\"\",\"description\":\"\",\"tags\":[],\"parameters\":\"\"");
    const char *family = info->config.architecture;
    buffer_printf(out,
                  ",\"details\":{\"parent_model\":\"\",\"format\":\"gguf\",\"family\":\"%s\",\"families\":[\"%s\"],"
                  "\"parameter_size\":\"\",\"quantization_level\":\"%s\"}}]",
                  family, family, info->type_name);
}

// The figures that llama-server has too, under its names.
static void write_metrics(const Service *service, Buffer *out) {
    const EngineStats engine = instance_stats(service->instance);
    const ReplyTotals *replies = &service->metrics.replies;
    const Figure figures[] = {
        {"prompt_tokens_total", "counter", replies->computed_tokens, "Prompt tokens computed."},
        {"prompt_tokens_cached_total", "counter", engine.cached_tokens, "Prompt tokens taken from the cache."},
        {"prompt_seconds_total", "counter", replies->prompt_seconds, "Time that prompts took."},
        {"tokens_predicted_total", "counter", replies->reply_tokens, "Tokens generated."},
        {"tokens_predicted_seconds_total", "counter", replies->reply_seconds, "Time that replies took."},
        {"n_decode_total", "counter", engine.steps, "Forward passes."},
        {"n_tokens_max", "counter", replies->longest, "The most tokens in a prompt and its reply."},
        {"spec_decode_num_drafts_total", "counter", engine.draft_rounds, "Times that guesses were checked."},
        {"spec_decode_num_draft_tokens_total", "counter", engine.drafts, "Tokens guessed ahead."},
        {"spec_decode_num_accepted_tokens_total", "counter", engine.accepted_drafts, "Guesses that were right."},
        {"prompt_tokens_seconds", "gauge", ratio(replies->computed_tokens, replies->prompt_seconds),
         "Prompt tokens a second, since the start."},
        {"predicted_tokens_seconds", "gauge", ratio(replies->timed_reply_tokens, replies->reply_seconds),
         "Tokens a second in a reply, since the start."},
        {"requests_processing", "gauge", engine.running, "Requests that the engine is working on."},
        {"requests_deferred", "gauge", engine.waiting, "Requests in the engine's queue."},
        {"n_busy_slots_per_decode", "gauge", ratio(engine.spans, engine.steps), "Mean requests in a forward pass."},
    };
    metrics_write_figures("llamacpp:", figures, COUNT_OF(figures), out);
}

static const char *error_type(const ApiError *error) {
    switch (api_error_status(error)) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 501:
        return "not_supported_error";
    case 503:
        return "unavailable_error";
    default:
        return error->cause.code == ERROR_CONTEXT ? "exceed_context_size_error" : openai_error_type(error);
    }
}

void llama_write_error(const ApiError *error, Buffer *out) {
    wire_member("{\"error\":{\"message\":", slice_of(error->cause.message), out);
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%d", error_type(error), api_error_status(error));
    if (error->cause.code == ERROR_CONTEXT)
        buffer_printf(out, ",\"n_prompt_tokens\":%d,\"n_ctx\":%d", error->prompt_tokens, error->context);
    buffer_append_string(out, "}}");
}

static void set_defaults(const InstanceInfo *model, RequestDefaults *defaults) {
    Sampling *sampling = &defaults->options.job.sampling;
    sampling->repetition_window = 64;
    sampling->order = (SamplerOrder){true, "edskfypmxta"}; // the temperature comes after the filters
    sampling->penalises_window = true;
    if (model->recommended.min_p < 0)
        sampling->min_p = 0.05f;
}

const ApiRoute LLAMA_ROUTES[] = {
    {"/props", ROUTE_GET, .write_page = llama_page_props},
    {"/slots", ROUTE_GET, .write_page = llama_page_slots},
    {"/slots/", ROUTE_POST, .write_page = llama_page_slot_action},
    {"/completion", ROUTE_POST, .protocol = &LLAMA_COMPLETION},
    {"/tokenize", ROUTE_POST, .protocol = &LLAMA_TOKENIZE},
    {"/detokenize", ROUTE_POST, .protocol = &LLAMA_DETOKENIZE},
    {"/apply-template", ROUTE_POST, .protocol = &LLAMA_APPLY_TEMPLATE},
    {"/embedding", ROUTE_POST, .protocol = &LLAMA_EMBEDDINGS},
    {0},
};

// In other dialects these paths are OpenAI's, without their /v1.
static const ApiRoute DIALECT_ROUTES[] = {
    {"/completions", ROUTE_POST, .protocol = &LLAMA_COMPLETION},
    {"/embeddings", ROUTE_POST, .protocol = &LLAMA_EMBEDDINGS},
    {0},
};

const Dialect LLAMA_DIALECT = {
    .owner = "llamacpp",
    .write_error = llama_write_error,
    .routes = DIALECT_ROUTES,
    .refuses_while_loading = true,
    .set_defaults = set_defaults,
    .read_openai_extras = llama_read_settings,
    .leaves_thinking_to_template = true,
    .fingerprint = LLAMA_BUILD_INFO,
    .lists_logprobs_with_ids = true,
    .streams_completion_usage = true,
    .extend_model = write_model_members,
    .extend_model_list = write_second_list,
    .extend_metrics = write_metrics,
};
