// library_speed MODEL PROMPT TOKENS: prints the tokens a second that a program gets from libheron, after the first.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <heron.h>

static bool measure(heron_model *model, const char *prompt, int tokens, heron_error *error) {
    const heron_request request = {
        .size = sizeof request, .prompt = prompt, .max_tokens = tokens, .temperature = 1, .top_k = 20, .seed = 1};
    heron_stream *stream;
    if (heron_generate(model, &request, &stream, error) != HERON_OK)
        return false;
    heron_piece piece = {.size = sizeof piece};
    while (heron_next(stream, &piece, error) == HERON_OK)
        continue;
    heron_summary summary = {.size = sizeof summary};
    const bool ok = heron_get_summary(stream, &summary, error) == HERON_OK;
    if (ok)
        printf("%f\n", (summary.reply_tokens - 1) / summary.reply_seconds);
    heron_stream_free(stream);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    heron_error error;
    heron_model *model;
    const bool ok = heron_load(argv[1], NULL, &model, &error) == HERON_OK &&
                    measure(model, argv[2], (int)strtol(argv[3], NULL, 10), &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    heron_close(model);
    return !ok;
}
