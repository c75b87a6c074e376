// Drives libheron as its users do, in the environment's locale. A failure prints "STATUS message" and exits with 1.
//
//   library backend NAME                    the device's total and free bytes
//   library chat MODEL [SETTING=VALUE ...]  a line of JSON for the model, for each piece, and for the summary
//   library classify MODEL [SETTING=VALUE ...]  each prompt's logits, as floats
//
// Settings are backend, gpu_layers, cpu_expert_layers, cache, thinking and max_tokens; prompt adds a request; a role
// adds a message.
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <heron.h>

enum { MOST = 32 };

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
        printf("{\"token\": %d, \"kind\": %d, \"hex\": \"", piece.token, piece.kind);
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
    size_t prompt_count;
} Settings;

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
    else if (strcmp(key, "prompt") == 0)
        settings->prompts[settings->prompt_count++] =
            (heron_request){.size = sizeof(heron_request), .prompt = value, .wants_logits = 1};
    else
        settings->messages[settings->chat.message_count++] = (heron_message){sizeof(heron_message), key, value, 0};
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
    Settings settings = {.options = {.size = sizeof settings.options, .threads = 1},
                         .chat = {.size = sizeof settings.chat, .messages = settings.messages}};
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
