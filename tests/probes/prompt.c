// prompt MODEL: each input line is the body of an OpenAI chat request, and gets a JSON line with its prompt or an
// error. A turn is given as its first token and its message. The exit status is 1 if the model does not load.
#include <stdio.h>
#include <stdlib.h>

#include "chat/prompt.h"
#include "server/openai.h"

static void print_prompt(const Prompt *prompt, const Conversation *conversation) {
    printf("{\"turns\": [");
    for (int i = 0; i < prompt->turn_count; i++)
        printf("%s[%d, %d]", i ? "," : "", prompt->turns[i], prompt_message_at(prompt, conversation, prompt->turns[i]));
    printf("], \"starts_in_reasoning\": %d, \"ids\": [", prompt->starts_in_reasoning);
    for (size_t i = 0; i < prompt->tokens.count; i++)
        printf("%s%d", i ? "," : "", prompt->tokens.ids[i]);
    puts("]}");
}

static void answer_line(const ChatTemplate *template, Slice line) {
    Field body = {0};
    Query query = {0};
    Prompt prompt = {0};
    Refusal refusal = {0};
    if (json_parse(line.data, line.length, &body.value, &refusal.error) &&
        openai_read_conversation(&body, &query, &refusal) &&
        chat_template_render(template, &query.conversation, &prompt, &refusal.error)) {
        print_prompt(&prompt, &query.conversation);
    } else {
        json_object *message = json_object_new_string(refusal.error.message);
        printf("{\"code\": %d, \"error\": %s}\n", refusal.error.code, json_object_to_json_string(message));
        json_object_put(message);
    }
    prompt_free(&prompt);
    query_free(&query);
    json_object_put(body.value);
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    Error err;
    Checkpoint *checkpoint = checkpoint_open(argv[1], &err);
    Tokenizer *tokenizer = checkpoint ? tokenizer_load(checkpoint, &err) : NULL;
    ChatTemplate *template = tokenizer ? chat_template_load(checkpoint, tokenizer, &err) : NULL;
    const bool loaded = template != NULL;
    if (!loaded)
        fprintf(stderr, "%s\n", err.message);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; loaded && (length = getline(&line, &capacity, stdin)) > 0;)
        answer_line(template, (Slice){line, (size_t)length});
    free(line);
    chat_template_free(template);
    tokenizer_free(tokenizer);
    checkpoint_close(checkpoint);
    return !loaded;
}
