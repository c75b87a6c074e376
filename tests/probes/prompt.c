// prompt MODEL ROUTE [--as-given]: each input line is the body of a request to the route, and gets a JSON line with its
// prompt or an error. A turn is given as its first token and its message. With --as-given, the template is taken to
// need no repairs. The exit status is 1 if the model does not load.
#include <stdio.h>
#include <stdlib.h>

#include "chat/prompt/prompt.h"
#include "server/routes.h"

static void print_prompt(const Prompt *prompt) {
    printf("{\"turns\": [");
    for (int i = 0; i < prompt->turn_count; i++)
        printf("%s[%d, %d]", i ? "," : "", prompt->turns[i], prompt_message_at(prompt, prompt->turns[i]));
    printf("], \"starts_in_reasoning\": %d, \"ids\": [", prompt->start.phase == PHASE_REASONING);
    for (size_t i = 0; i < prompt->tokens.count; i++)
        printf("%s%d", i ? "," : "", prompt->tokens.ids[i]);
    puts("]}");
}

static void answer_line(const ChatTemplate *template, const ApiRoute *route, Slice line) {
    json_object *body = NULL;
    Query query = {&HERON_DIALECT, .load.room = SIZE_MAX};
    Prompt prompt = {0};
    ApiError error = {0};
    if (json_parse(line.data, line.length, &body, &error.cause) &&
        query_read(&query, &(RequestDefaults){0}, body, route->protocol->read_query, &error) &&
        chat_template_render(template, &query.conversation, &prompt, &error.cause)) {
        print_prompt(&prompt);
    } else {
        json_object *message = json_object_new_string(error.cause.message);
        printf("{\"code\": %d, \"error\": %s}\n", error.cause.code, json_object_to_json_string(message));
        json_object_put(message);
    }
    prompt_free(&prompt);
    query_free(&query);
    json_object_put(body);
}

static void grant_everything(const ChatTemplate *template, bool has_tools) {
    TemplateTraits *traits = (TemplateTraits *)chat_template_traits(template, has_tools);
    for (Ability ability = 0; ability < ABILITIES; ability++)
        traits->can[ability] = true;
    traits->lacks_system_role = false;
    traits->inlines_reasoning = false;
    traits->tools_variable = "tools";
    traits->shows_calls = true;
}

int main(int argc, char **argv) {
    const ApiRoute *route = argc >= 3 ? route_find(&HERON_DIALECT, argv[2]) : NULL;
    if (!route)
        return 2;
    Error err;
    Checkpoint *checkpoint = checkpoint_open(argv[1], &err);
    Tokenizer *tokenizer = checkpoint ? checkpoint_tokenizer(checkpoint, &err) : NULL;
    ChatTemplate *template = tokenizer ? chat_template_load(checkpoint, tokenizer, &err) : NULL;
    const bool loaded = template != NULL;
    if (!loaded)
        fprintf(stderr, "%s\n", err.message);
    for (int has_tools = 0; loaded && argc > 3 && has_tools < 2; has_tools++)
        grant_everything(template, has_tools);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; loaded && (length = getline(&line, &capacity, stdin)) > 0;)
        answer_line(template, route, (Slice){line, (size_t)length});
    free(line);
    chat_template_free(template);
    tokenizer_free(tokenizer);
    checkpoint_close(checkpoint);
    return !loaded;
}
