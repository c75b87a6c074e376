#include "server/core/defaults.h"

RequestDefaults dialect_defaults(Dialect dialect, const InstanceInfo *model) {
    RequestDefaults defaults = {.sampling = model->sampling, .max_tokens = -1, .reasoning_budget = -1};
    if (dialect == DIALECT_LLAMA_SERVER) {
        defaults.sampling.repetition_window = 64;
        defaults.sampling.order = LLAMA_SAMPLER_ORDER;
        defaults.sampling.penalises_window = true;
        if (model->recommended.min_p < 0)
            defaults.sampling.min_p = 0.05f;
    } else if (dialect == DIALECT_CRANE_SERVE) {
        defaults.sampling = (Sampling){
            .repetition_penalty = 1.05f, .repetition_window = -1, .temperature = 0.8f, .top_k = 40, .top_p = 0.95f};
        defaults.max_tokens = 512;
    }
    return defaults;
}
