// heron run
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/model_options.h"
#include "cli/run_editor.h"
#include "cli/run_input.h"
#include "cli/run_turn.h"

#define KEYS                                                                       \
    "  Enter      send the message; after a \\, or with Alt, begin another line\n" \
    "  Up, Down   go through earlier messages\n"                                   \
    "  Ctrl-C     stop the reply, or clear the line\n"                             \
    "  Ctrl-D     leave\n"                                                         \
    "  /clear     forget the conversation, but for the system prompt\n"            \
    "  /help      show this list"

static const char DESCRIPTION[] =
    "Chats with MODEL, a .gguf file, a Hugging Face folder or a Hugging Face name:\n" KEYS "\n\n"
    "With PROMPT, or with text piped in, it answers once; given both, the text follows PROMPT.\n"
    "Only the answer goes to standard output. Reasoning and speed go to standard error.";

static const char EXAMPLES[] = "  heron run HuggingFaceTB/SmolLM2-135M-Instruct\n"
                               "  heron run model.gguf --temp 0 'Why is the sky blue?'\n"
                               "  git diff | heron run model.gguf 'Write a commit message for this:' > message.txt";

typedef struct {
    Session *session;
    RequestDefaults settings;
    Conversation conversation;
    size_t opening_count; // the messages that /clear keeps
    bool over;
} Chat;

static bool add_message(Chat *chat, Role role, Slice text, Error *err) {
    Message *message = conversation_add(&chat->conversation, role);
    if (message)
        buffer_append(&message->content, text.data, text.length);
    return (message && !message->content.failed) || FAIL_MEMORY(err);
}

// Takes the turn's text.
static bool add_reply(Chat *chat, Turn *turn, Error *err) {
    Message *message = conversation_add(&chat->conversation, ROLE_ASSISTANT);
    if (!message)
        return FAIL_MEMORY(err);
    message->content = turn->text;
    message->reasoning = turn->reasoning;
    turn->text = turn->reasoning = (Buffer){0};
    return true;
}

// A message that gets no answer is taken back, so that the chat can go on from where it was.
static bool answer_message(Chat *chat, Slice text, Error *err) {
    const size_t earlier_count = chat->conversation.count;
    if (!add_message(chat, ROLE_USER, text, err))
        return false;
    Turn turn;
    bool ok = turn_take(chat->session, &chat->settings, &chat->conversation, (Slice){0}, &turn, err);
    const Error *failure = ok && turn.result.reason == FINISH_ERROR ? &turn.result.error : NULL;
    if (failure)
        log_line(LOG_ERROR, "%s%s", failure->message,
                 failure->code == ERROR_CONTEXT ? "; send less, /clear the chat, or start with a larger -c" : "");
    if (ok && !failure && turn.text.length)
        ok = add_reply(chat, &turn, err);
    else
        conversation_truncate(&chat->conversation, earlier_count);
    chat->over = turn.output_closed;
    turn_free(&turn);
    fputc('\n', stderr);
    return ok;
}

// A slash and one word, so that "/etc/hosts" and "/no_think" are messages.
static bool is_command(Slice text) {
    return text.length > 1 && text.data[0] == '/' &&
           strspn(text.data + 1, "abcdefghijklmnopqrstuvwxyz?") == text.length - 1;
}

static void obey_command(Chat *chat, Slice command) {
    if (slice_equals(command, "/clear")) {
        conversation_truncate(&chat->conversation, chat->opening_count);
        fputs("The conversation is forgotten.\n\n", stderr);
    } else if (slice_equals(command, "/help")) {
        fputs(KEYS "\n\n", stderr);
    } else {
        fprintf(stderr, "There is no command %.*s. /help lists them, and Ctrl-D leaves.\n\n", (int)command.length,
                command.data);
    }
}

static Slice without_trailing_space(Slice text) {
    while (text.length && strchr(" \t\n", text.data[text.length - 1]))
        text.length--;
    return text;
}

static bool hold_chat(Chat *chat, Error *err) {
    if (!session_can_chat(chat->session, err))
        return FAIL_IN(err, "cannot chat, though a PROMPT can be continued");
    Editor *editor = editor_open(err);
    if (!editor)
        return false;
    turns_begin(true);
    log_line(LOG_INFO, "Chatting with %s. /help lists the keys, and Ctrl-D leaves.", session_info(chat->session)->name);
    bool ok = true;
    Slice text;
    while (ok && !chat->over && editor_read(editor, &text)) {
        const Slice trimmed = without_trailing_space(text);
        Error cause;
        if (is_command(trimmed))
            obey_command(chat, trimmed);
        else if (!input_check_text("the message", text, &cause))
            log_line(LOG_ERROR, "%s", cause.message);
        else if (trimmed.length)
            ok = answer_message(chat, text, err);
    }
    editor_close(editor);
    return ok;
}

static bool answer_prompt(Chat *chat, Slice prompt, Error *err) {
    Error cause;
    const bool can_chat = session_can_chat(chat->session, &cause);
    if (!can_chat && chat->opening_count)
        return FAIL(err, cause.code, "cannot use a system prompt: %s", cause.message);
    if (!can_chat)
        log_line(LOG_WARNING, "%s; continuing the prompt as plain text", cause.message);
    else if (!add_message(chat, ROLE_USER, prompt, err))
        return false;
    turns_begin(false);
    Turn turn;
    bool ok = turn_take(chat->session, &chat->settings, can_chat ? &chat->conversation : NULL, prompt, &turn, err);
    if (ok && turn.result.reason == FINISH_ERROR) {
        *err = turn.result.error;
        ok = false;
    }
    turn_free(&turn);
    return ok;
}

static bool answer_once(Chat *chat, const char *argument, Error *err) {
    Buffer prompt = {0};
    const bool ok =
        input_read_prompt(argument, &prompt, err) && answer_prompt(chat, (Slice){prompt.data, prompt.length}, err);
    buffer_free(&prompt);
    return ok;
}

static bool run(const ModelOptions *options, const char *system_prompt, const char *prompt, Error *err) {
    if (!input_check_text("the system prompt", slice_of(system_prompt ? system_prompt : ""), err) ||
        !input_check_text("PROMPT", slice_of(prompt ? prompt : ""), err))
        return false;
    Chat chat = {.session = model_options_open(options, err)};
    if (!chat.session)
        return false;
    const EngineInfo *engine = &session_info(chat.session)->engine;
    if (*engine->reason)
        log_line(LOG_INFO, "running on %s", engine->reason);
    chat.settings = model_options_defaults(options, chat.session);
    chat.conversation.template_arguments = json_object_get(options->template_arguments);
    bool ok = !system_prompt || add_message(&chat, ROLE_SYSTEM, slice_of(system_prompt), err);
    chat.opening_count = chat.conversation.count;
    if (ok)
        ok = !prompt && isatty(STDIN_FILENO) ? hold_chat(&chat, err) : answer_once(&chat, prompt, err);
    session_close(chat.session);
    conversation_free(&chat.conversation);
    return ok;
}

bool command_run(int argc, char **argv, Error *err) {
    ModelOptions options = MODEL_OPTIONS_UNSET;
    options.engine = (EngineOptions){.context_ceiling = 32768, .parallel = 1, .speculation.types = SPECULATE_AUTO};
    const char *system_prompt = NULL, *prompt;
    const Flag flags[] = {
        {"-sys, --system-prompt", "TEXT", "instructions that open the conversation (default: the chat template's)",
         FLAG_TEXT, .value = (void *)&system_prompt},
        MODEL_FLAGS(options),
        {0},
    };
    const Command command = {"run", "MODEL [PROMPT]", DESCRIPTION, EXAMPLES, flags, .max_operands = 2};
    const bool ok =
        model_options_parse(&options, &command, argc, argv, &prompt, err) && run(&options, system_prompt, prompt, err);
    model_options_free(&options);
    return ok;
}
