// Drives libheron as its users do, in the environment's locale. A failure prints "STATUS message" and exits with 1.
//
//   library backend NAME                    the device's total and free bytes
//   library chat MODEL [SETTING=VALUE ...]  a line of JSON for the model, for each piece, and for the summary
//   library classify MODEL [SETTING=VALUE ...]  each prompt's logits, as floats
//
// A setting is a field of the options or of the chat's request. Besides those, `prompt` adds a request, a role adds a
// message, `tool_name` adds a tool and `call` gives the last message a call. `description`, `schema`, `strict`,
// `reasoning` and `arguments` belong to the last of these.
#include <locale.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <heron.h>

enum { MOST = 64 };

static heron_error error;

static heron_status must(heron_status status) {
    if (status < 0) {
        printf("%d %s\n", status, error.message);
        exit(1);
    }
    return status;
}

static void print_reply(heron_stream *stream) {
    heron_piece piece = {.size = sizeof piece};
    while (must(heron_next(stream, &piece, &error)) == HERON_OK) {
        if (piece.logits) {
            fwrite(piece.logits, sizeof *piece.logits, (size_t)piece.logit_count, stdout);
            return;
        }
        printf("{\"token\": %d, \"kind\": %d, ", piece.token, piece.kind);
        if (piece.tool_call)
            printf("\"id\": \"%s\", \"call\": {\"name\": \"%s\", \"arguments\": %s}, ", piece.tool_call->id,
                   piece.tool_call->name, piece.tool_call->arguments);
        printf("\"hex\": \"");
        for (size_t i = 0; i < piece.text_length; i++)
            printf("%02x", (unsigned char)piece.text[i]);
        puts("\"}");
    }
    heron_summary summary = {.size = sizeof summary};
    must(heron_get_summary(stream, &summary, &error));
    printf("{\"prompt\": %d, \"cached\": %d, \"reply\": %d}\n", summary.prompt_tokens, summary.cached_tokens,
           summary.reply_tokens);
}

typedef struct {
    heron_load_options options;
    heron_request chat, prompts[MOST];
    heron_message messages[MOST];
    heron_tool tools[MOST];
    heron_tool_call calls[MOST]; // one for each message
    size_t prompt_count;
} Settings;

static bool take_tool_setting(Settings *settings, const char *key, const char *value) {
    heron_request *chat = &settings->chat;
    heron_tool *tool = &settings->tools[chat->tool_count ? chat->tool_count - 1 : 0];
    const size_t last = chat->message_count ? chat->message_count - 1 : 0;
    heron_message *message = &settings->messages[last];
    if (strcmp(key, "tool_name") == 0) {
        settings->tools[chat->tool_count++] = (heron_tool){sizeof *tool, .name = value};
    } else if (strcmp(key, "description") == 0) {
        tool->description = value;
    } else if (strcmp(key, "schema") == 0) {
        tool->parameters = value;
    } else if (strcmp(key, "strict") == 0) {
        tool->is_strict = 1;
    } else if (strcmp(key, "call") == 0) {
        settings->calls[last] = (heron_tool_call){sizeof(heron_tool_call), .name = value};
        message->tool_calls = &settings->calls[last];
        message->tool_call_count = 1;
    } else if (strcmp(key, "arguments") == 0) {
        settings->calls[last].arguments = value;
    } else if (strcmp(key, "reasoning") == 0) {
        message->reasoning = value;
    } else {
        return false;
    }
    return true;
}

static void take_setting(Settings *settings, char *value) {
    const char *key = strsep(&value, "=");
    const int number = (int)strtol(value ?: "", NULL, 10);
    if (strcmp(key, "backend") == 0)
        settings->options.backend = value;
    else if (strcmp(key, "gpu_layers") == 0)
        settings->options.gpu_layers = number;
    else if (strcmp(key, "cpu_expert_layers") == 0)
        settings->options.cpu_expert_layers = (size_t)number;
    else if (strcmp(key, "cache") == 0)
        settings->options.cache_folder = value;
    else if (strcmp(key, "thinking") == 0)
        settings->chat.thinking = number;
    else if (strcmp(key, "max_tokens") == 0)
        settings->chat.max_tokens = number;
    else if (strcmp(key, "tool_choice") == 0)
        settings->chat.tool_choice = number;
    else if (strcmp(key, "presence_penalty") == 0)
        settings->chat.presence_penalty = (float)number;
    else if (strcmp(key, "frequency_penalty") == 0)
        settings->chat.frequency_penalty = (float)number;
    else if (strcmp(key, "parameters") == 0)
        settings->chat.parameters = value;
    else if (strcmp(key, "json_schema") == 0)
        settings->chat.json_schema = value;
    else if (strcmp(key, "prompt") == 0)
        settings->prompts[settings->prompt_count++] =
            (heron_request){.size = sizeof(heron_request), .prompt = value, .wants_logits = 1};
    else if (!take_tool_setting(settings, key, value))
        settings->messages[settings->chat.message_count++] =
            (heron_message){sizeof(heron_message), key, .content = value};
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > MOST || !setlocale(LC_NUMERIC, ""))
        return 2;
    if (strcmp(argv[1], "backend") == 0) {
        heron_memory memory = {.size = sizeof memory};
        must(heron_backend_check(argv[2], &error));
        must(heron_backend_memory(argv[2], &memory, &error));
        printf("%llu %llu\n", (unsigned long long)memory.total_bytes, (unsigned long long)memory.free_bytes);
        return 0;
    }
    Settings settings = {
        .options = {.size = sizeof settings.options, .threads = 1},
        .chat = {.size = sizeof settings.chat, .messages = settings.messages, .tools = settings.tools}};
    for (int i = 3; i < argc; i++)
        take_setting(&settings, argv[i]);
    heron_model *model;
    heron_stream *streams[MOST] = {0};
    must(heron_load(argv[2], &settings.options, &model, &error));
    if (strcmp(argv[1], "classify") == 0) {
        must(heron_classify(model, settings.prompts, settings.prompt_count, streams, &error));
    } else {
        heron_model_info info = {.size = sizeof info};
        must(heron_get_info(model, &info, &error));
        printf("{\"device\": \"%s\", \"gpu_layers\": %d, \"gpu_bytes\": %llu, \"context\": %d}\n", info.device,
               info.gpu_layers, (unsigned long long)info.gpu_bytes, info.context_length);
        must(heron_generate(model, &settings.chat, streams, &error));
    }
    for (heron_stream **stream = streams; *stream; stream++) {
        print_reply(*stream);
        heron_stream_free(*stream);
    }
    heron_close(model);
    return 0;
}
