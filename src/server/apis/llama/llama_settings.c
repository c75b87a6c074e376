// A request's settings in llama-server's words, in both directions.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "engine/sampling/stage.h"
#include "server/apis/llama/llama.h"
#include "server/core/wire.h"

static const uint32_t LLAMA_RANDOM_SEED = UINT32_MAX;

// llama-server's own names win over OpenAI's and vLLM's for the same parameter.
bool llama_read_settings(const Field *body, Query *query, ApiError *error) {
    GenerateOptions *options = &query->request.options;
    options->scores_last = true;
    options->needs_seed |= json_object_get_double(field_member(body, "seed").value) == LLAMA_RANDOM_SEED;
    return query_read_parameter(query, field_member(body, "n_predict"), "n_predict", error) &&
           query_read_parameter(query, field_member(body, "repeat_penalty"), "repeat_penalty", error) &&
           field_read_bool(field_member(body, "return_tokens"), &query->lists_tokens, error);
}

static bool stage_acts(const Sampling *sampling, char letter) {
    return strchr(sampler_order_letters(&sampling->order), letter) && sampler_stage(letter)->is_active(sampling);
}

// A setting is shown with the value that turns it off if heron lacks it, or if its stage does not act.
static void write_sampling(const GenerateOptions *options, Buffer *out) {
    static const struct {
        const char *name;
        double off;
    } SETTINGS[] = {
        {"temperature", 1},
        {"top_k", 0},
        {"top_p", 1},
        {"min_p", 0},
        {"repeat_last_n", 0},
        {"repeat_penalty", 1},
        {"presence_penalty", 0},
        {"frequency_penalty", 0},
        {"dynatemp_range", 0},
        {"dynatemp_exponent", 1},
        {"top_n_sigma", -1},
        {"xtc_probability", 0},
        {"xtc_threshold", 0.1},
        {"typical_p", 1},
        {"dry_multiplier", 0},
        {"dry_base", 1.75},
        {"dry_allowed_length", 2},
        {"dry_penalty_last_n", 0},
        {"mirostat", 0},
        {"mirostat_tau", 5},
        {"mirostat_eta", 0.1},
        {"adaptive_target", -1},
        {"adaptive_decay", 0.9},
        {"min_keep", 0},
    };
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) {
        const Parameter *parameter = parameter_find(SETTINGS[i].name);
        const bool is_in_force =
            parameter && (!parameter->stage || stage_acts(&options->job.sampling, parameter->stage));
        buffer_printf(out, ",\"%s\":%.*g", SETTINGS[i].name, is_in_force && parameter->type == PARAMETER_INT ? 10 : 7,
                      is_in_force ? parameter_number(parameter, options) : SETTINGS[i].off);
    }
    buffer_append_string(out, ",\"samplers\":[");
    for (const char *letter = sampler_order_letters(&options->job.sampling.order), *comma = ""; *letter; letter++)
        if (sampler_stage(*letter)->is_active) {
            wire_member(comma, slice_of(sampler_stage(*letter)->names[0]), out);
            comma = ",";
        }
    buffer_append_string(out, "]");
}

static void write_senders_own(const GenerateOptions *options, Buffer *out) {
    buffer_append_string(out, ",\"stop\":[");
    for (int i = 0; i < options->reply.stop_count; i++)
        wire_member(i ? "," : "", options->reply.stops[i], out);
    buffer_append_string(out, "],\"logit_bias\":[");
    for (int i = 0; i < options->job.sampling.bias_count; i++) {
        const LogitBias *bias = &options->job.sampling.biases[i];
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
    // What heron lacks beside samplers, at values that turn it off.
    static const char FIXED[] =
        "\"n_keep\":0,\"n_discard\":0,\"chat_format\":\"Content-only\",\"reasoning_in_content\":false,"
        "\"generation_prompt\":\"\",\"timings_per_token\":false,\"post_sampling_probs\":false,"
        "\"backend_sampling\":false,\"lora\":[]";
    const GenerateOptions *options = &query->request.options;
    const MemoryPlan *plan = &model->engine.plan;
    buffer_printf(out, "{\"seed\":%" PRIu64, options->needs_seed ? LLAMA_RANDOM_SEED : options->job.sampling.seed);
    write_sampling(options, out);
    buffer_printf(out, ",\"max_tokens\":%d,\"n_predict\":%d,\"ignore_eos\":%s,\"stream\":%s,\"n_probs\":%d",
                  options->job.max_tokens, options->job.max_tokens, wire_bool(options->reply.ignore_eos),
                  wire_bool(query->stream), options->job.top_logprobs);
    buffer_printf(out, ",\"reasoning_format\":\"%s\",\"speculative.types\":\"%s\",%s",
                  options->reply.inline_reasoning ? "none" : "deepseek",
                  plan->drafter
                      ?: plan->speculation.lookup_drafts ? "ngram"
                                                         : "none",
                  FIXED);
    if (for_sender)
        write_senders_own(options, out);
    buffer_append_string(out, "}");
}
