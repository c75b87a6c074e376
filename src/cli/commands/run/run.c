// heron run
#include "cli/commands/run/run.h"

#include "cli/commands/commands.h"
#include "cli/compat/llama_flags.h"

static const char DESCRIPTION[] =
    "Chats with MODEL, a .gguf file, a Hugging Face folder or a Hugging Face name:\n" CHAT_KEYS "\n\n"
    "With PROMPT, or with text piped in, it answers once; given both, the text follows PROMPT.\n"
    "Only the answer goes to standard output. Reasoning and speed go to standard error.\n"
    "\n" LLAMA_FOREIGN_HELP;

static const char EXAMPLES[] = "  heron run HuggingFaceTB/SmolLM2-135M-Instruct\n"
                               "  heron run model.gguf --temp 0 'Why is the sky blue?'\n"
                               "  git diff | heron run model.gguf 'Write a commit message for this:' > message.txt";

bool command_run(int argc, char **argv, Error *err) {
    ChatOptions options = {.model = MODEL_OPTIONS_UNSET, .dialect = &HERON_DIALECT, .show_summary = turn_show_summary};
    options.model.engine = CHAT_ENGINE_DEFAULTS;
    const Flag flags[] = {
        {"-sys, --system-prompt", "TEXT", "instructions that open the conversation (default: the chat template's)",
         FLAG_TEXT, .value = (void *)&options.system_prompt},
        MODEL_FLAGS(options.model),
        {0},
    };
    const Command command = {"run", "MODEL [PROMPT]",    DESCRIPTION,      EXAMPLES,
                             flags, LLAMA_FOREIGN_FLAGS, .max_operands = 2};
    const bool ok =
        model_options_parse(&options.model, &command, argc, argv, &options.prompt, err) && chat_run(&options, err);
    model_options_free(&options.model);
    return ok;
}
