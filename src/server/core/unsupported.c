#include "server/core/unsupported.h"

#include <string.h>

#include "engine/sampling/stage.h"

static const Unsupported COMMON[] = {
    // OpenAI's and Anthropic's
    {"best_of", "1"},
    {"functions", NULL},
    {"modalities", "[\"text\"]"},
    {"echo", "false"},
    {"suffix", NULL},
    {"web_search_options", NULL},
    {"mcp_servers", NULL},
    // llama-server's
    {"grammar", NULL},
    {"dynatemp_range", "0 or less"},
    {"mirostat", "0"},
    {"min_keep", "1 or less"},
    {"n_cmpl", "1"},
    {"n_indent", "0 or less"},
    {"t_max_predict_ms", "0 or less"},
    {"post_sampling_probs", "false"},
    {"response_fields", NULL},
    {"preserved_tokens", NULL},
    {"generation_prompt", NULL},
    {"reasoning_budget_message", NULL},
    {"lora", NULL},
    {"parse_tool_calls", "true"},
    // vLLM's
    {"structured_outputs", NULL},
    {"structural_tag", NULL},
    {"guided_regex", NULL},
    {"guided_choice", NULL},
    {"guided_grammar", NULL},
    {"guided_whitespace_pattern", NULL},
    {"bad_words", NULL},
    {"allowed_token_ids", NULL},
    {"logits_processors", NULL},
    {"repetition_detection", NULL},
    {"use_beam_search", "false"},
    {"skip_special_tokens", "true"},
    {"truncate_prompt_tokens", NULL},
    {"prompt_logprobs", NULL},
    {"logprob_token_ids", NULL},
    {"prompt_embeds", NULL},
    {"return_token_ids", "false"},
    {"return_tokens_as_token_ids", "false"},
    {"chat_template", NULL},
    {"documents", NULL},
    {"include_reasoning", "true"},
    {"multi_modal_data", NULL},
    // SGLang's
    {"regex", NULL},
    {"ebnf", NULL},
    {"stop_regex", NULL},
    {"lora_path", NULL},
    {"custom_logit_processor", NULL},
    {"session_params", NULL},
    {"image_data", NULL},
    {"audio_data", NULL},
    {"video_data", NULL},
    {"input_embeds", NULL},
    {"return_logprob", "false"},
    {"token_ids_logprob", NULL},
    {"return_hidden_states", "false"},
    {"return_routed_experts", "false"},
    // What front ends send to any server
    {"mirostat_mode", "0"},
    {"top_a", "0 or less"},
    {"smoothing_factor", "0 or less"},
    {"no_repeat_ngram_size", "0"},
    {"banned_tokens", NULL},
    {"banned_strings", NULL},
    {"images", NULL},
    {0},
};

static bool is_empty(json_object *value) {
    return !value || ((json_object_is_type(value, json_type_string) || json_object_is_type(value, json_type_array)) &&
                      !json_slice(value).length && !json_length(value));
}

static bool is_number(json_object *value) {
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
}

static bool check_row(Field field, const Unsupported *row, ApiError *error) {
    json_object *value = field.value, *neutral = NULL;
    if (is_empty(value))
        return true;
    if (row->neutral && !json_parse(row->neutral, strcspn(row->neutral, " "), &neutral, &error->cause))
        return false;
    bool same = json_object_equal(value, neutral);
    if (row->neutral && is_number(value) && is_number(neutral)) {
        const double excess = json_object_get_double(value) - json_object_get_double(neutral);
        same = excess == 0 || strstr(row->neutral, excess < 0 ? " or less" : " or more");
    }
    json_object_put(neutral);
    return same || REFUSE(field, error, ERROR_UNSUPPORTED, "is not supported; leave it out%s%s",
                          row->neutral ? ", or send " : "", row->neutral ?: "");
}

bool unsupported_check(const Field *object, const Unsupported *table, ApiError *error) {
    for (const Unsupported *row = table; row->key; row++)
        if (!check_row(field_member(object, row->key), row, error))
            return false;
    return true;
}

bool unsupported_check_common(const Field *object, const SamplerOrder *order, ApiError *error) {
    for (const char *letter = sampler_order_letters(order); *letter; letter++) {
        const SamplerStage *stage = sampler_stage(*letter);
        const Unsupported row = {stage->lacked_switch, stage->lacked_off};
        if (row.key && !check_row(field_member(object, row.key), &row, error))
            return false;
    }
    return unsupported_check(object, COMMON, error);
}
