// Answers one question with libheron.
//
//     cc chat.c $(pkg-config --cflags --libs heron) -o chat
//     ./chat model.gguf "What is the capital of France?"
#include <stdio.h>

#include <heron.h>

static heron_status answer(heron_model *model, const char *question, heron_error *error) {
    const heron_message message = {.size = sizeof message, .role = "user", .content = question};
    const heron_request request = {.size = sizeof request, .messages = &message, .message_count = 1};
    heron_stream *stream;
    heron_status status = heron_generate(model, &request, &stream, error);
    if (status != HERON_OK)
        return status;

    heron_piece piece = {.size = sizeof piece};
    while ((status = heron_next(stream, &piece, error)) == HERON_OK) {
        if (piece.kind == HERON_PIECE_ANSWER)
            fwrite(piece.text, 1, piece.text_length, stdout);
        fflush(stdout);
    }
    heron_summary summary = {.size = sizeof summary};
    if (status == HERON_END && heron_get_summary(stream, &summary, error) == HERON_OK)
        printf("\n[%d tokens in %.2f s]\n", summary.reply_tokens, summary.prompt_seconds + summary.reply_seconds);
    heron_stream_free(stream);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    heron_error error;
    heron_model *model;
    const int failed = heron_load(argv[1], NULL, &model, &error) < 0 || answer(model, argv[2], &error) < 0;
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    heron_close(model);
    return failed;
}
