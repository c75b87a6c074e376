// The flags for the chat template and for reasoning, with llama.cpp's names.
#pragma once

#include "base/json.h"
#include "cli/flags/args.h"

// Starts zeroed.
typedef struct {
    Buffer source;          // empty for the model's own template
    json_object *arguments; // owned, or NULL
    json_object *reasoning; // owned, or NULL: the arguments that the reasoning flags set, until template_flags_finish
    bool inline_reasoning;
    bool preserves_by_default;
} TemplateOptions;

// Rows for a command's table of flags.
// clang-format off
#define TEMPLATE_FLAGS(options)                                                                                        \
    {"--chat-template-kwargs", "JSON", "variables for the chat template, such as '{\"enable_thinking\":false}'",       \
     FLAG_CUSTOM, &(options).arguments, .parse = template_flags_parse_arguments},                                      \
    {"-rea, --reasoning", "MODE", "whether the model thinks first: on, off or auto (default: auto, as its template "   \
     "has it)", FLAG_CUSTOM, &(options).reasoning, .parse = template_flags_parse_thinking},                            \
    {"--reasoning-effort", "LEVEL", "the template's reasoning_effort, such as low or high (default: its own)",         \
     FLAG_CUSTOM, &(options).reasoning, .parse = template_flags_parse_effort},                                         \
    {"--reasoning-preserve", NULL, "ask the template to keep earlier turns' reasoning",                                \
     FLAG_CUSTOM, &(options).reasoning, .parse = template_flags_parse_preserve},                                       \
    {"--no-reasoning-preserve", NULL, "ask it to drop that",                                                           \
     FLAG_CUSTOM, &(options).reasoning, .parse = template_flags_parse_drop},                                           \
    {"--reasoning-format", "FORMAT", "auto or deepseek sets reasoning apart; none leaves it in the answer (default: "  \
     "auto)", FLAG_CUSTOM, &(options).inline_reasoning, .parse = template_flags_parse_format},                         \
    {"--chat-template", "JINJA", "a chat template's text, or chatml (default: the model's)",                           \
     FLAG_CUSTOM, &(options).source, .parse = template_flags_parse_source},                                            \
    {"--chat-template-file", "FILE", "a file that holds one",                                                          \
     FLAG_CUSTOM, &(options).source, .parse = template_flags_parse_file}
// clang-format on

bool template_flags_parse_arguments(const char *text, void *value, Error *err);
bool template_flags_parse_thinking(const char *text, void *value, Error *err);
bool template_flags_parse_effort(const char *text, void *value, Error *err);
bool template_flags_parse_preserve(const char *text, void *value, Error *err);
bool template_flags_parse_drop(const char *text, void *value, Error *err);
bool template_flags_parse_format(const char *text, void *value, Error *err);
bool template_flags_parse_source(const char *text, void *value, Error *err);
bool template_flags_parse_file(const char *text, void *value, Error *err);

// Lays the reasoning flags over `arguments`, whichever came first.
bool template_flags_finish(TemplateOptions *options, Error *err);
void template_options_free(TemplateOptions *options);
