// A request's settings in llama-server's words, in both directions.
#include <inttypes.h>
#include <limits.h>
#include <math.h>

#include "base/sizes.h"
#include "server/llama.h"
#include "server/unsupported.h"
#include "server/wire.h"

static const Unsupported REFUSED[] = {
    {"typical_p", "1 or more"},
    {"top_n_sigma", "0 or less"},
    {"xtc_probability", "0 or less"},
    {"dynatemp_range", "0 or less"},
    {"dry_multiplier", "0"},
    {"mirostat", "0"},
    {"adaptive_target", "-0.01 or less"},
    {"min_keep", "1 or less"},
    {"n_cmpl", "1"},
    {"n_indent", "0 or less"},
    {"t_max_predict_ms", "0 or less"},
    {"post_sampling_probs", "false"},
    {"response_fields", "[]"},
    {"preserved_tokens", "[]"},
    {"lora", "[]"},
    {0},
};

typedef enum { STAGE_PENALTIES, STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P, STAGE_TEMPERATURE, STAGES } Stage;

// In llama-server's usual order. Its others do nothing with the values that REFUSED lets through.
static const char *const STAGE_NAMES[STAGES] = {"penalties", "top_k", "top_p", "min_p", "temperature"};

// A stage that the list leaves out is turned off.
static bool read_stages(Field field, Sampling *sampling, Refusal *refusal) {
    if (!field.value || !field_allow(field, json_type_array, refusal))
        return !field.value;
    unsigned listed = 0;
    for (size_t i = 0; i < json_length(field.value); i++)
        for (Stage stage = 0; stage < STAGES; stage++) {
            if (!field_is(field_item(&field, i), STAGE_NAMES[stage]))
                continue;
            if (listed >> stage)
                return REFUSE(field, refusal, ERROR_UNSUPPORTED,
                              "must keep the order penalties, top_k, top_p, min_p, temperature");
            listed |= 1u << stage;
        }
    if (!(listed >> STAGE_PENALTIES & 1)) {
        sampling->repetition_penalty = 1;
        sampling->presence_penalty = sampling->frequency_penalty = 0;
    }
    sampling->top_k = listed >> STAGE_TOP_K & 1 ? sampling->top_k : 0;
    sampling->top_p = listed >> STAGE_TOP_P & 1 ? sampling->top_p : 1;
    sampling->min_p = listed >> STAGE_MIN_P & 1 ? sampling->min_p : 0;
    sampling->temperature = listed >> STAGE_TEMPERATURE & 1 ? sampling->temperature : 1;
    return true;
}

static bool read_reasoning_format(Field field, Query *query, Refusal *refusal) {
    const bool none = field_is(field, "none"), legacy = field_is(field, "deepseek-legacy");
    if (field.value)
        query->inline_reasoning = none || (legacy && query->stream);
    return !field.value || none || legacy || field_is(field, "auto") || field_is(field, "deepseek") ||
           REFUSE(field, refusal, ERROR_INVALID, "must be auto, deepseek, deepseek-legacy or none");
}

bool llama_read_settings(const Field *body, Query *query, Refusal *refusal) {
    const Field likeliest = field_member(body, "n_probs");
    Sampling *sampling = &query->sampling;
    const bool ok =
        unsupported_check(body, REFUSED, refusal) &&
        field_read_int(field_member(body, "n_predict"), -2, INT_MAX, &query->max_tokens, refusal) &&
        field_read_float(field_member(body, "repeat_penalty"), 0, INFINITY, &sampling->repetition_penalty, refusal) &&
        read_stages(field_member(body, "samplers"), sampling, refusal) &&
        field_read_int(likeliest, 0, MAX_TOP_LOGPROBS, &query->top_logprobs, refusal) &&
        field_read_negated(field_member(body, "cache_prompt"), true, &query->recomputes, refusal) &&
        field_read_bool(field_member(body, "return_tokens"), &query->lists_tokens, refusal) &&
        read_reasoning_format(field_member(body, "reasoning_format"), query, refusal);
    query->logprobs |= query->top_logprobs > 0;
    query->scores_last = true;
    if (json_object_get_double(field_member(body, "seed").value) == LLAMA_RANDOM_SEED)
        sampling->seed = random_seed();
    return ok;
}

static void write_senders_own(const Query *query, Buffer *out) {
    buffer_append_string(out, ",\"stop\":[");
    for (int i = 0; i < query->stop_count; i++)
        wire_member(i ? "," : "", query->stops[i], out);
    buffer_append_string(out, "],\"logit_bias\":[");
    for (int i = 0; i < query->sampling.bias_count; i++) {
        const LogitBias *bias = &query->sampling.biases[i];
        buffer_printf(out, "%s{\"token\":%d,\"bias\":", i ? "," : "", bias->token);
        if (isinf(bias->bias))
            buffer_append_string(out, "null}");
        else
            buffer_printf(out, "%.7g}", bias->bias);
    }
    buffer_append_string(out, "],\"grammar\":\"\",\"grammar_lazy\":false,\"grammar_triggers\":[],"
                              "\"preserved_tokens\":[],\"dry_sequence_breakers\":[]");
}

void llama_write_settings(const Query *query, const SessionInfo *model, bool for_sender, Buffer *out) {
    // What heron lacks, at values that turn it off.
    static const char FIXED[] =
        "\"dynatemp_range\":0.0,\"dynatemp_exponent\":1.0,\"top_n_sigma\":-1.0,\"xtc_probability\":0.0,"
        "\"xtc_threshold\":0.1,\"typical_p\":1.0,\"dry_multiplier\":0.0,\"dry_base\":1.75,\"dry_allowed_length\":2,"
        "\"dry_penalty_last_n\":0,\"mirostat\":0,\"mirostat_tau\":5.0,\"mirostat_eta\":0.1,\"adaptive_target\":-1.0,"
        "\"adaptive_decay\":0.9,\"n_keep\":0,\"n_discard\":0,\"min_keep\":0,\"chat_format\":\"Content-only\","
        "\"reasoning_in_content\":false,\"generation_prompt\":\"\",\"timings_per_token\":false,"
        "\"post_sampling_probs\":false,\"backend_sampling\":false,\"lora\":[]";
    const Sampling *sampling = &query->sampling;
    const MemoryPlan *plan = &model->engine.plan;
    buffer_printf(out, "{\"seed\":%" PRIu64 ",\"temperature\":%.7g,\"top_k\":%d,\"top_p\":%.7g,\"min_p\":%.7g",
                  sampling->seed, sampling->temperature, sampling->top_k, sampling->top_p, sampling->min_p);
    buffer_printf(out, ",\"repeat_last_n\":%d,\"repeat_penalty\":%.7g", sampling->repetition_window,
                  sampling->repetition_penalty);
    buffer_printf(out, ",\"presence_penalty\":%.7g,\"frequency_penalty\":%.7g", sampling->presence_penalty,
                  sampling->frequency_penalty);
    buffer_printf(out, ",\"max_tokens\":%d,\"n_predict\":%d,\"ignore_eos\":%s,\"stream\":%s,\"n_probs\":%d",
                  query->max_tokens, query->max_tokens, wire_bool(query->ignore_eos), wire_bool(query->stream),
                  query->top_logprobs);
    buffer_printf(out, ",\"reasoning_format\":\"%s\",\"speculative.types\":\"%s\",%s",
                  query->inline_reasoning ? "none" : "deepseek",
                  plan->drafter
                      ?: plan->speculation.lookup_drafts ? "ngram"
                                                         : "none",
                  FIXED);
    for (Stage stage = 0; stage < STAGES; stage++)
        wire_member(stage ? "," : ",\"samplers\":[", slice_of(STAGE_NAMES[stage]), out);
    buffer_append_string(out, "]");
    if (for_sender)
        write_senders_own(query, out);
    buffer_append_string(out, "}");
}
