// A request's settings in llama-server's words, in both directions.
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "engine/sampling/stage.h"
#include "server/apis/llama/llama.h"
#include "server/core/wire.h"

bool llama_read_settings(const Field *body, Query *query, ApiError *error) {
    Sampling *sampling = &query->sampling;
    query->scores_last = true;
    if (json_object_get_double(field_member(body, "seed").value) == LLAMA_RANDOM_SEED)
        sampling->seed = random_seed();
    return field_read_int(field_member(body, "n_predict"), -2, INT_MAX, &query->max_tokens, error) &&
           field_read_float(field_member(body, "repeat_penalty"), 0, INFINITY, &sampling->repetition_penalty, error) &&
           field_read_bool(field_member(body, "return_tokens"), &query->lists_tokens, error);
}

// A stage that the order leaves out is shown with the values that turn it off.
static Sampling sampling_in_force(Sampling sampling) {
    const char *order = sampler_order_letters(&sampling.order);
    if (!strchr(order, 'e')) {
        sampling.repetition_penalty = 1;
        sampling.presence_penalty = sampling.frequency_penalty = 0;
    }
    sampling.top_k = strchr(order, 'k') ? sampling.top_k : 0;
    sampling.top_p = strchr(order, 'p') ? sampling.top_p : 1;
    sampling.min_p = strchr(order, 'm') ? sampling.min_p : 0;
    sampling.temperature = strchr(order, 't') ? sampling.temperature : 1;
    return sampling;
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

void llama_write_settings(const Query *query, const InstanceInfo *model, bool for_sender, Buffer *out) {
    // What heron lacks, at values that turn it off.
    static const char FIXED[] =
        "\"dynatemp_range\":0.0,\"dynatemp_exponent\":1.0,\"top_n_sigma\":-1.0,\"xtc_probability\":0.0,"
        "\"xtc_threshold\":0.1,\"typical_p\":1.0,\"dry_multiplier\":0.0,\"dry_base\":1.75,\"dry_allowed_length\":2,"
        "\"dry_penalty_last_n\":0,\"mirostat\":0,\"mirostat_tau\":5.0,\"mirostat_eta\":0.1,\"adaptive_target\":-1.0,"
        "\"adaptive_decay\":0.9,\"n_keep\":0,\"n_discard\":0,\"min_keep\":0,\"chat_format\":\"Content-only\","
        "\"reasoning_in_content\":false,\"generation_prompt\":\"\",\"timings_per_token\":false,"
        "\"post_sampling_probs\":false,\"backend_sampling\":false,\"lora\":[]";
    const Sampling in_force = sampling_in_force(query->sampling), *sampling = &in_force;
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
    buffer_append_string(out, ",\"samplers\":[");
    for (const char *letter = sampler_order_letters(&sampling->order), *comma = ""; *letter; letter++)
        if (sampler_stage(*letter)->is_active) {
            wire_member(comma, slice_of(sampler_stage(*letter)->names[0]), out);
            comma = ",";
        }
    buffer_append_string(out, "]");
    if (for_sender)
        write_senders_own(query, out);
    buffer_append_string(out, "}");
}
