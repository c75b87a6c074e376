#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/commands/run/run.h"
#include "cli/commands/run/terminal.h"

typedef struct {
    const ChatOptions *options;
    Instance *instance;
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
    bool ok = turn_take(chat->instance, &chat->settings, &chat->conversation, (Slice){0}, chat->options->show_summary,
                        &turn, err);
    const Error *failure = ok && turn.result.reason == FINISH_ERROR ? &turn.result.error : NULL;
    if (failure && !isatty(STDIN_FILENO)) // a script cannot try again
        ok = FAIL(err, failure->code, "%s", failure->message);
    else if (failure)
        log_line(LOG_ERROR, "%s%s", failure->message,
                 failure->code == ERROR_CONTEXT ? "; send less, /clear the chat, or start with a larger -c" : "");
    if (ok && !failure && turn.text.length)
        ok = add_reply(chat, &turn, err);
    else
        conversation_truncate(&chat->conversation, earlier_count);
    chat->over = turn.output_closed || chat->options->mode == CHAT_ONE_TURN;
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
    } else if (slice_equals(command, "/exit")) {
        chat->over = true;
    } else if (slice_equals(command, "/help")) {
        fputs(CHAT_KEYS "\n\n", stderr);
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

static bool take_line(Chat *chat, Slice text, Error *err) {
    const Slice trimmed = without_trailing_space(text);
    if (is_command(trimmed))
        obey_command(chat, trimmed);
    else if (trimmed.length)
        return answer_message(chat, text, err);
    return true;
}

static bool follow_terminal(Chat *chat, Error *err) {
    Editor *editor = editor_open(err);
    bool ok = editor != NULL;
    Slice text;
    while (ok && !chat->over && editor_read(editor, &text)) {
        Error cause;
        if (input_check_text("the message", text, &cause))
            ok = take_line(chat, text, err);
        else
            log_line(LOG_ERROR, "%s", cause.message);
    }
    editor_close(editor);
    return ok;
}

static bool follow_script(Chat *chat, Error *err) {
    Buffer line = {0};
    bool ok = true, ended = false;
    while (ok && !chat->over && !ended)
        ok = input_read_line(&line, &ended, err) && take_line(chat, slice_of_buffer(&line), err);
    buffer_free(&line);
    return ok;
}

static bool hold_chat(Chat *chat, Error *err) {
    if (!instance_can_chat(chat->instance, err))
        return FAIL_IN(err, "cannot chat, though a PROMPT can be continued");
    const bool attended = isatty(STDIN_FILENO);
    turns_begin(attended);
    if (attended)
        log_line(LOG_INFO, "Chatting with %s. /help lists the keys, and Ctrl-D leaves.",
                 instance_info(chat->instance)->name);
    if (chat->options->prompt && !answer_message(chat, slice_of(chat->options->prompt), err))
        return false;
    return attended ? follow_terminal(chat, err) : follow_script(chat, err);
}

static bool answer_prompt(Chat *chat, Slice prompt, Error *err) {
    Error cause;
    const bool can_chat = instance_can_chat(chat->instance, &cause);
    if (!can_chat && chat->opening_count)
        return FAIL(err, cause.code, "cannot use a system prompt: %s", cause.message);
    if (!can_chat)
        log_line(LOG_WARNING, "%s; continuing the prompt as plain text", cause.message);
    else if (!add_message(chat, ROLE_USER, prompt, err))
        return false;
    turns_begin(false);
    Turn turn;
    bool ok = turn_take(chat->instance, &chat->settings, can_chat ? &chat->conversation : NULL, prompt,
                        chat->options->show_summary, &turn, err);
    if (ok && turn.result.reason == FINISH_ERROR) {
        *err = turn.result.error;
        ok = false;
    }
    turn_free(&turn);
    return ok;
}

static bool answer_once(Chat *chat, const char *argument, Error *err) {
    Buffer prompt = {0};
    const bool ok = input_read_prompt(argument, &prompt, err) && answer_prompt(chat, slice_of_buffer(&prompt), err);
    buffer_free(&prompt);
    return ok;
}

static bool converse(Chat *chat, Error *err) {
    const char *prompt = chat->options->prompt;
    const ChatMode mode = chat->options->mode;
    if (mode == CHAT_OR_FILTER && (prompt || !isatty(STDIN_FILENO)))
        return answer_once(chat, prompt, err);
    return mode == CHAT_ONE_TURN && prompt ? answer_prompt(chat, slice_of(prompt), err) : hold_chat(chat, err);
}

bool chat_run(const ChatOptions *options, Error *err) {
    const char *system_prompt = options->system_prompt, *prompt = options->prompt;
    if (!input_check_text("the system prompt", slice_of(system_prompt ? system_prompt : ""), err) ||
        !input_check_text("PROMPT", slice_of(prompt ? prompt : ""), err))
        return false;
    Chat chat = {options, .instance = model_options_open(&options->model, err)};
    if (!chat.instance)
        return false;
    const EngineInfo *engine = &instance_info(chat.instance)->engine;
    if (*engine->reason)
        log_line(LOG_INFO, "running on %s", engine->reason);
    chat.settings = model_options_defaults(&options->model, options->dialect, chat.instance);
    chat.conversation.template_arguments = json_object_get(chat.settings.template_arguments);
    bool ok = !system_prompt || add_message(&chat, ROLE_SYSTEM, slice_of(system_prompt), err);
    chat.opening_count = chat.conversation.count;
    ok = ok && instance_can_generate(chat.instance, err) && converse(&chat, err);
    instance_close(chat.instance);
    conversation_free(&chat.conversation);
    return ok;
}
