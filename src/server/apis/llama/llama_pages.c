// /props, /slots, and llama-server's additions to /v1/models.
#include <event2/keyvalq_struct.h>
#include <inttypes.h>

#include "base/sizes.h"
#include "chat/prompt.h"
#include "server/apis/llama/llama.h"
#include "server/core/http_exchange.h"
#include "server/core/wire.h"

enum { VOCABULARY_BPE = 2 }; // llama.cpp's number for it

void llama_write_model_members(const Service *service, Buffer *out) {
    const InstanceInfo *info = instance_info(service->instance);
    wire_member(",\"aliases\":[", slice_of(service->model_name), out);
    buffer_append_string(
        out, "],\"tags\":[],\"architecture\":{\"input_modalities\":[\"text\"],\"output_modalities\":[\"text\"]}");
    buffer_printf(out, ",\"meta\":{\"vocab_type\":%d,\"n_vocab\":%d,\"n_ctx\":%d,\"n_ctx_train\":%d,\"n_embd\":%d",
                  VOCABULARY_BPE, info->config.vocabulary, info->engine.context, info->config.trained_context,
                  info->config.width);
    buffer_printf(out, ",\"n_params\":%" PRIu64 ",\"size\":%" PRIu64 ",\"ftype\":\"%s\"}", info->parameters,
                  info->weight_bytes, info->type_name);
}

// It is for Ollama's clients, and llama-server too leaves most of it empty.
void llama_write_second_list(const Service *service, Buffer *out) {
    const InstanceInfo *info = instance_info(service->instance);
    wire_member(",\"models\":[{\"name\":", slice_of(service->model_name), out);
    wire_member(",\"model\":", slice_of(service->model_name), out);
    buffer_append_string(out,
                         ",\"type\":\"model\",\"capabilities\":[\"completion\"],\"modified_at\":\"\",\"size\":\"\","
                         "\"digest\":\"\",\"description\":\"\",\"tags\":[],\"parameters\":\"\"");
    const char *family = config_architecture(&info->config);
    buffer_printf(out,
                  ",\"details\":{\"parent_model\":\"\",\"format\":\"gguf\",\"family\":\"%s\",\"families\":[\"%s\"],"
                  "\"parameter_size\":\"\",\"quantization_level\":\"%s\"}}]",
                  family, family, info->type_name);
}

static void write_token(const char *opening, const Tokenizer *tokenizer, int32_t token, Buffer *out) {
    wire_member(opening, token == NO_TOKEN ? slice_of("") : tokenizer_bytes(tokenizer, token), out);
}

static void write_template(const Service *service, Buffer *out) {
    const LoadedModel *model = instance_model(service->instance);
    const Slice for_tools = chat_template_source(model->template, TEMPLATE_TOOL_USE);
    wire_member(",\"chat_template\":", chat_template_source(model->template, TEMPLATE_DEFAULT), out);
    if (for_tools.length)
        wire_member(",\"chat_template_tool_use\":", for_tools, out);
    buffer_append_string(out, ",\"chat_template_caps\":");
    llama_write_template_abilities(service->instance, out);
    write_token(",\"bos_token\":", model->tokenizer, tokenizer_bos(model->tokenizer), out);
    write_token(",\"eos_token\":", model->tokenizer, tokenizer_eos(model->tokenizer), out);
}

bool llama_page_props(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)error;
    const Service *service = page->service;
    const RequestDefaults *defaults = service->defaults;
    const InstanceInfo *info = instance_info(service->instance);
    Query bare = {.sampling = defaults->sampling,
                  .max_tokens = defaults->max_tokens,
                  .inline_reasoning = defaults->inline_reasoning};
    if (!defaults->seeded)
        bare.sampling.seed = LLAMA_RANDOM_SEED;
    buffer_append_string(out, "{\"default_generation_settings\":{\"params\":");
    llama_write_settings(&bare, info, false, out);
    buffer_printf(out, ",\"n_ctx\":%d},\"total_slots\":%d", info->engine.context, info->engine.plan.parallel);
    wire_member(",\"model_alias\":", slice_of(service->model_name), out);
    wire_member(",\"model_path\":", slice_of(service_model_path(service)), out);
    wire_member(",\"model_ftype\":", slice_of(info->type_name), out);
    write_template(service, out);
    buffer_printf(out,
                  ",\"modalities\":{\"vision\":false,\"video\":false,\"audio\":false},\"media_marker\":\"\","
                  "\"endpoint_slots\":%s,\"endpoint_props\":false,\"endpoint_metrics\":true,\"ui\":%s,"
                  "\"ui_settings\":{},\"cors_proxy_enabled\":false,\"is_sleeping\":false,"
                  "\"build_info\":\"" LLAMA_BUILD_INFO "\"}",
                  wire_bool(!service->options->hides_slots), wire_bool(!service->options->hides_web_page));
    return true;
}

static void write_occupant(const Answer *answer, Buffer *out) {
    const Choice *choice = &answer->choice;
    const int drawn = choice->progress->reply_tokens, cached = choice->progress->cached_tokens;
    const int computed = choice->progress->computed_tokens, most = answer->query->max_tokens;
    buffer_printf(out, ",\"id_task\":%" PRId64 ",\"n_prompt_tokens\":%d", answer->number,
                  MIN(cached + computed, choice->prompt_tokens) + drawn);
    buffer_printf(out, ",\"n_prompt_tokens_processed\":%d,\"n_prompt_tokens_cache\":%d,\"params\":", computed, cached);
    llama_write_settings(answer->query, instance_info(answer->instance), false, out);
    buffer_printf(out,
                  ",\"next_token\":[{\"has_next_token\":true,\"has_new_line\":%s,\"n_remain\":%d,\"n_decoded\":%d}]",
                  wire_bool(choice->has_newline), most < 0 ? -1 : most - drawn, drawn);
}

static bool has_parameter(struct evhttp_request *request, const char *name) {
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    struct evkeyvalq parameters;
    evhttp_parse_query_str(query ?: "", &parameters);
    const char *value = evhttp_find_header(&parameters, name);
    const bool found = value && *value;
    evhttp_clear_headers(&parameters);
    return found;
}

// A slot is one of the engine's seats. Of another key's, a client learns only that it is taken.
bool llama_page_slots(const PageRequest *page, Buffer *out, ApiError *error) {
    if (page->service->options->hides_slots) {
        error->status = HTTP_NOTIMPLEMENTED;
        return FAIL(&error->cause, ERROR_UNSUPPORTED, "/slots is turned off by --no-slots");
    }
    const EngineInfo *engine = &instance_info(page->service->instance)->engine;
    const Answer *seats[MAX_PARALLEL] = {0};
    exchanges_find_running(page->service, seats);
    bool all_busy = true;
    for (int seat = 0; seat < engine->plan.parallel; seat++) {
        buffer_printf(out, "%s{\"id\":%d,\"n_ctx\":%d,\"speculative\":%s,\"is_processing\":%s", seat ? "," : "[", seat,
                      engine->context, wire_bool(speculation_drafts(&engine->plan.speculation) > 0),
                      wire_bool(seats[seat] != NULL));
        if (seats[seat] && owner_equals(&seats[seat]->owner, &page->owner))
            write_occupant(seats[seat], out);
        buffer_append_string(out, "}");
        all_busy &= seats[seat] != NULL;
    }
    buffer_append_string(out, "]");
    if (!all_busy || !has_parameter(page->request, "fail_on_no_slot"))
        return true;
    error->status = HTTP_SERVUNAVAIL;
    return FAIL(&error->cause, ERROR_LIMIT, "no slot available");
}

bool llama_page_slot_action(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)page, (void)out;
    error->status = HTTP_NOTIMPLEMENTED;
    return FAIL(&error->cause, ERROR_UNSUPPORTED,
                "slots share one cache, so none can be saved, restored or erased; POST /flush_cache empties it");
}
