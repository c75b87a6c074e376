// Whose conventions the server follows where those of the programs that it stands in for clash. Every API's routes work
// in every dialect. A member that is left zero means heron's own way.
#pragma once

#include "server/core/query.h"

struct ApiRoute;
struct Service;

// Appends to a page that is being written.
typedef void PageExtension(const struct Service *service, Buffer *out);

typedef struct Dialect {
    const char *owner;             // of the model, in /v1/models; some clients choose their behaviour by it
    ErrorWriter *write_error;      // never NULL
    const struct ApiRoute *routes; // are tried before the APIs' own, and end with a zeroed row
    bool refuses_while_loading;    // where otherwise a request waits for the model

    // Requests
    void (*set_defaults)(const InstanceInfo *model, RequestDefaults *defaults); // changes heron's
    QueryReader *read_openai_extras;                                            // runs last, on a chat or a completion
    bool joins_prompts;                                                         // an array of strings is one prompt
    bool leaves_thinking_to_template; // in a Messages request with no `thinking`

    // OpenAI's replies
    const char *fingerprint;
    bool lists_logprobs_with_ids;  // and a completion's then have the shape of a chat's
    bool streams_completion_usage; // whether or not it was asked for

    // Pages
    PageExtension *extend_model;      // members of a model's object, in place of "meta"
    PageExtension *extend_model_list; // members of the list's object
    PageExtension *extend_metrics;
} Dialect;

extern const Dialect HERON_DIALECT;

// The dialect's sampling and output cap for this model, for the command line's to be laid over.
static inline RequestDefaults dialect_defaults(const Dialect *dialect, const InstanceInfo *model) {
    RequestDefaults defaults = {.options = PLAIN_OPTIONS};
    defaults.options.job.sampling = model->sampling;
    defaults.options.needs_seed = true;
    if (dialect->set_defaults)
        dialect->set_defaults(model, &defaults);
    return defaults;
}
