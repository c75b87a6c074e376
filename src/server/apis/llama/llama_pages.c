// /props and /slots.
#include <event2/keyvalq_struct.h>
#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/prompt/prompt.h"
#include "server/apis/llama/llama.h"
#include "server/core/http_exchange.h"
#include "server/core/wire.h"

static const char *const NAMES[ABILITIES] = {
    [SHOWS_TEXT] = "string_content",
    [SHOWS_SYSTEM] = "system_role",
    [SHOWS_OLD_REASONING] = "preserve_reasoning",
    [SHOWS_TOOLS] = "tools",
    [SHOWS_CALL] = "tool_calls",
    [SHOWS_ARGUMENTS] = "object_arguments",
    [SHOWS_SECOND_CALL] = "parallel_tool_calls",
};

static bool quotes(const char *source, const char *word) {
    for (const char *at = source; (at = strstr(at, word)); at++)
        if (at > source && strchr("'\"", at[-1]) && at[strlen(word)] == at[-1])
            return true;
    return false;
}

// The levels that the template names and takes, or those that it refuses.
static void write_efforts(const ChatTemplate *template, bool taken, Buffer *out) {
    const char *source = chat_template_source(template, TEMPLATE_DEFAULT).data, *comma = "";
    buffer_printf(out, ",\"reasoning_effort_%s\":[", taken ? "levels" : "rejected");
    for (int i = 0; strstr(source, "reasoning_effort") && i < EFFORTS; i++)
        if (chat_template_traits(template, false)->takes_effort[i] == taken &&
            (!taken || quotes(source, EFFORT_NAMES[i]))) {
            wire_member(comma, slice_of(EFFORT_NAMES[i]), out);
            comma = ",";
        }
    buffer_append_string(out, "]");
}

// What the template can do by itself, before heron's repairs. A message's parts are joined before it sees them.
static void write_template_abilities(const Instance *instance, Buffer *out) {
    const ChatTemplate *template = instance_model(instance)->template;
    const char *source = chat_template_source(template, TEMPLATE_DEFAULT).data;
    buffer_append_string(out, "{\"supports_typed_content\":false");
    for (Ability ability = 0; ability < ABILITIES; ability++)
        if (NAMES[ability])
            buffer_printf(out, ",\"supports_%s\":%s", NAMES[ability],
                          wire_bool(chat_template_traits(template, ability >= SHOWS_TOOLS)->can[ability]));
    buffer_printf(out, ",\"supports_reasoning_effort\":%s", wire_bool(strstr(source, "reasoning_effort")));
    write_efforts(template, true, out);
    write_efforts(template, false, out);
    buffer_append_string(out, "}");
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
    write_template_abilities(service->instance, out);
    write_token(",\"bos_token\":", model->tokenizer, tokenizer_bos(model->tokenizer), out);
    write_token(",\"eos_token\":", model->tokenizer, tokenizer_eos(model->tokenizer), out);
}

bool llama_page_props(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)error;
    const Service *service = page->service;
    const InstanceInfo *info = instance_info(service->instance);
    const Query bare = {.request.options = service->defaults->options};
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
    const int computed = choice->progress->computed_tokens, most = answer->query->request.options.job.max_tokens;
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

// Of a slot that another key's request has, a client learns only that it is taken.
bool llama_page_slots(const PageRequest *page, Buffer *out, ApiError *error) {
    if (page->service->options->hides_slots) {
        error->status = HTTP_NOTIMPLEMENTED;
        return FAIL(&error->cause, ERROR_UNSUPPORTED, "/slots is turned off by --no-slots");
    }
    const EngineInfo *engine = &instance_info(page->service->instance)->engine;
    const Answer *slots[MAX_PARALLEL] = {0};
    exchanges_find_running(page->service, slots);
    bool all_busy = true;
    for (int slot = 0; slot < engine->plan.parallel; slot++) {
        buffer_printf(out, "%s{\"id\":%d,\"n_ctx\":%d,\"speculative\":%s,\"is_processing\":%s", slot ? "," : "[", slot,
                      engine->context, wire_bool(speculation_drafts(&engine->plan.speculation) > 0),
                      wire_bool(slots[slot] != NULL));
        if (slots[slot] && owner_equals(&slots[slot]->owner, &page->owner))
            write_occupant(slots[slot], out);
        buffer_append_string(out, "}");
        all_busy &= slots[slot] != NULL;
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
