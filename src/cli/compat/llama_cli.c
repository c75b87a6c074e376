// heron as llama-cli.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/run/run.h"
#include "cli/commands/run/terminal.h"
#include "cli/compat/llama_flags.h"
#include "cli/compat/programs.h"
#include "server/apis/llama/llama.h"

static const char DESCRIPTION[] =
    "This is 'heron run' with llama-cli's flags, variables and defaults. After the prompt, if there is\n"
    "one, each line of standard input is a message. On a terminal:\n" CHAT_KEYS;

static const char EXAMPLES[] = "  llama-cli -m model.gguf\n"
                               "  llama-cli -m model.gguf -sys 'Be brief.' -p 'Why is the sky blue?' -st";

// Given on the command line, or in a file.
typedef struct {
    const char *typed, *path;
    Buffer text;
} GivenText;

static void append_unescaped(Buffer *out, const char *text) {
    static const char LETTERS[] = "nrt'\"\\", MEANINGS[] = "\n\r\t'\"\\";
    for (; *text; text++) {
        char byte = *text;
        const char *letter = byte == '\\' && text[1] ? strchr(LETTERS, text[1]) : NULL;
        if (letter) {
            byte = MEANINGS[letter - LETTERS];
            text++;
        } else if (byte == '\\' && text[1] == 'x' && isxdigit((unsigned char)text[2]) &&
                   isxdigit((unsigned char)text[3])) {
            byte = (char)strtol((char[]){text[2], text[3], 0}, NULL, 16);
            text += 3;
        }
        buffer_append(out, &byte, 1);
    }
}

// A file's backslashes are its own. `*out` stays NULL if there is no text.
static bool read_prompt(GivenText *prompt, bool escapes, const char **out, Error *err) {
    Buffer *text = &prompt->text;
    if (prompt->path) {
        if (!input_read_file(prompt->path, text, err))
            return false;
    } else if (prompt->typed) {
        (escapes ? append_unescaped : buffer_append_string)(text, prompt->typed);
    }
    if (text->failed)
        return FAIL_MEMORY(err);
    *out = text->length ? text->data : NULL;
    return strlen(buffer_string(text)) == text->length ||
           FAIL(err, ERROR_INVALID, "%s holds a NUL byte", prompt->path ? prompt->path : "a prompt");
}

static void show_timings(const JobResult *result, int max_tokens) {
    (void)max_tokens;
    printf("\n[ Prompt: %.1f t/s | Generation: %.1f t/s ]\n",
           ratio(result->prompt_tokens - result->cached_tokens, result->prompt_seconds),
           ratio(MAX(result->reply_tokens - 1, 0), result->reply_seconds));
    fflush(stdout);
}

bool llama_cli(int argc, char **argv, Error *err) {
    ChatOptions options = {.model = MODEL_OPTIONS_UNSET, .dialect = &LLAMA_DIALECT};
    ModelOptions *model = &options.model;
    model->engine = CHAT_ENGINE_DEFAULTS;
    model->template.preserves_by_default = true;
    GivenText first = {0}, system = {0};
    bool single_turn = false, escapes = true, timings = true;
    const Flag flags[] = {
        {"-m, --model", "MODEL", "the model to chat with", FLAG_TEXT, .value = &model->model},
        {"-p, --prompt", "TEXT", "the first message", FLAG_TEXT, .value = &first.typed},
        {"-f, --file, -bf, --binary-file", "FILE", "a file that holds it", FLAG_TEXT, .value = &first.path},
        {"-sys, --system-prompt", "TEXT", "instructions that open the conversation (default: the chat template's)",
         FLAG_TEXT, .value = &system.typed},
        {"-sysf, --system-prompt-file", "FILE", "a file that holds them", FLAG_TEXT, .value = &system.path},
        {"-st, --single-turn", NULL, "leave after one reply", FLAG_SWITCH, .value = &single_turn},
        {"-e, --escape", NULL, "read \\n, \\t and the like in -p and -sys (the default)", FLAG_SWITCH,
         .value = &escapes},
        {"--no-escape", NULL, "leave them as they are", FLAG_SWITCH_OFF, .value = &escapes},
        {"--show-timings", NULL, "follow each reply with its speed (the default)", FLAG_SWITCH, .value = &timings},
        {"--no-show-timings", NULL, "print replies alone", FLAG_SWITCH_OFF, .value = &timings},
        LLAMA_SAMPLING_FLAGS(*model),
        MODEL_FLAGS(*model),
        {0},
    };
    const Command command = llama_command("llama-cli", DESCRIPTION, EXAMPLES, flags);
    const char *rest;
    bool ok = model_options_parse(model, &command, argc, argv, &rest, err) &&
              read_prompt(&first, escapes, &options.prompt, err) &&
              read_prompt(&system, escapes, &options.system_prompt, err);
    options.mode = single_turn ? CHAT_ONE_TURN : CHAT_ALWAYS;
    options.show_summary = timings ? show_timings : NULL;
    ok = ok && chat_run(&options, err);
    buffer_free(&first.text);
    buffer_free(&system.text);
    model_options_free(model);
    return ok;
}
