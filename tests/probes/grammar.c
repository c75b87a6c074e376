// grammar FOLDER ROWS: loads a model's tokenizer, and answers each line of JSON with one. A line describes an answer:
//     {"schema": S, "tools": [{"name": N, "parameters": S}], "strict": B, "format": 0, "must_call": B, "one_call": B,
//      "texts": [hexadecimal, ...], "walks": N, "hints": [text, ...], "audits": N, "seed": N}
// The reply tells how far each text is accepted, and gives the texts of random walks through the masks. In the first
// `audits` walks, every mask is compared with stepping through each token's bytes in an automaton of the probe's own.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "chat/output/answer_grammar.h"
#include "model/checkpoint.h"
#include "text/grammar/matcher.h"
#include "text/grammar/pushdown.h"

enum { MAX_WALK = 1500, AUDITED_STEPS = 30, MAX_TOOLS = 1024, LONGEST_PATH = 48 };

typedef struct {
    const Tokenizer *tokenizer;
    const TokenIndex *index;
    const Grammar *grammar;
    json_object *hints;
    int32_t single[256]; // the token for each byte, or NO_TOKEN
    unsigned short random[3];
} Probe;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s\n", what);
        exit(1);
    }
}

static bool has(const uint64_t *mask, int32_t token) {
    return token != NO_TOKEN && mask[token / 64] >> token % 64 & 1;
}

static int64_t number(json_object *request, const char *key) {
    return json_object_get_int64(json_member(request, key));
}

static Grammar *compile(json_object *request, Error *err) {
    static Callable tools[MAX_TOOLS];
    static char paths[MAX_TOOLS][LONGEST_PATH];
    const bool is_strict = number(request, "strict");
    json_object *listed = json_member(request, "tools");
    Schema schema = {.is_strict = is_strict, .path = "schema"};
    const AnswerShape shape = {
        .schema = json_object_object_get_ex(request, "schema", &schema.root) ? &schema : NULL,
        .format = CHAT_FORMATS[number(request, "format")],
        .tools = tools,
        .tool_count = MIN(json_length(listed), (size_t)MAX_TOOLS),
        .must_call = number(request, "must_call"),
        .one_call = number(request, "one_call"),
    };
    for (size_t i = 0; i < shape.tool_count; i++) {
        json_object *tool = json_object_array_get_idx(listed, i);
        snprintf(paths[i], LONGEST_PATH, "tools[%zu]", i);
        tools[i] =
            (Callable){json_slice(json_member(tool, "name")), {json_member(tool, "parameters"), is_strict, paths[i]}};
    }
    return answer_grammar(&shape, err);
}

static StateId step_through(Pushdown *pushdown, StateId state, Slice bytes) {
    for (size_t i = 0; i < bytes.length && state != STATE_DEAD; i++)
        state = pushdown_step(pushdown, state, bytes.data[i]);
    return state;
}

static void audit(const Probe *probe, Pushdown *pushdown, StateId state, const uint64_t *mask) {
    for (int32_t token = 0; token < tokenizer_size(probe->tokenizer); token++) {
        const bool expected =
            tokenizer_is_stop(probe->tokenizer, token)
                ? pushdown_is_complete(pushdown, state)
                : tokenizer_kind(probe->tokenizer, token) <= TOKEN_MARKER &&
                      step_through(pushdown, state, tokenizer_bytes(probe->tokenizer, token)) != STATE_DEAD;
        require(has(mask, token) == expected, "a mask differs from stepping");
    }
}

static int32_t any_allowed(Probe *probe, const uint64_t *mask) {
    long count = 0;
    for (size_t i = 0; i < probe->index->mask_words; i++)
        count += __builtin_popcountll(mask[i]);
    require(count > 0, "a dead end");
    ASSUME(count > 0);
    long skip = nrand48(probe->random) % count;
    int32_t token = 0;
    for (; skip >= __builtin_popcountll(mask[token / 64]); token += 64)
        skip -= __builtin_popcountll(mask[token / 64]);
    while (!has(mask, token) || skip--)
        token++;
    return token;
}

// Left to chance, a walk would seldom leave a string, so it is drawn to single bytes, and more and more to closers.
static int32_t choose(Probe *probe, const uint64_t *mask, int step) {
    static const char CLOSERS[] = ">\n</a:@.0";
    for (size_t i = 0; i < probe->index->stops.count; i++)
        if (has(mask, probe->index->stops.ids[i]) && nrand48(probe->random) % 3 == 0)
            return probe->index->stops.ids[i];
    const bool closes = nrand48(probe->random) % 100 < MIN(10 + step, 85);
    const bool is_in_string = has(mask, probe->single['x']) || has(mask, probe->single['\\']);
    const char *string_end = has(mask, probe->single['\t']) ? ">" : "\""; // a tab is bare only in a tag
    for (const char *closer = is_in_string ? string_end : "}],\""; closes && *closer; closer++)
        if (has(mask, probe->single[(uint8_t)*closer]))
            return probe->single[(uint8_t)*closer];
    for (int tries = closes || nrand48(probe->random) % 2 ? 24 : 0; tries; tries--) {
        const long draw = nrand48(probe->random);
        const int32_t token = probe->single[closes ? (uint8_t)CLOSERS[draw % (sizeof CLOSERS - 1)] : draw % 256];
        if (has(mask, token))
            return token;
    }
    return any_allowed(probe, mask);
}

// One of the hints that may come next, or an empty one. They are what chance would never spell, such as a required key.
static Slice choose_hint(Probe *probe, Pushdown *pushdown, StateId state) {
    const bool is_in_string = pushdown_step(pushdown, state, 'x') != STATE_DEAD; // where only the first is tried
    const size_t count = nrand48(probe->random) % 3 ? (is_in_string ? 1 : json_length(probe->hints)) : 0;
    const size_t first = nrand48(probe->random);
    for (size_t i = 0; i < count; i++) {
        const Slice hint = json_slice(json_object_array_get_idx(probe->hints, (first + i) % count));
        if (step_through(pushdown, state, hint) != STATE_DEAD)
            return hint;
    }
    return slice_of("");
}

static void print_walk(Probe *probe, bool audits) {
    Error err;
    Matcher *matcher = matcher_new(probe->grammar, probe->index, &err);
    require(matcher, "no matcher");
    Pushdown pushdown;
    StateId state = pushdown_init(&pushdown, probe->grammar);
    Buffer text = {0};
    Slice hint = {0};
    bool has_stopped = false;
    for (int step = 0; step < MAX_WALK && !has_stopped; step++) {
        const uint64_t *mask = matcher_allowed(matcher, &err);
        if (audits && step < AUDITED_STEPS)
            audit(probe, &pushdown, state, mask);
        const int32_t other = (int32_t)(nrand48(probe->random) % tokenizer_size(probe->tokenizer));
        if (!hint.length)
            hint = choose_hint(probe, &pushdown, state);
        const int32_t token = hint.length ? probe->single[(uint8_t)*hint.data] : choose(probe, mask, step);
        hint = hint.length ? (Slice){hint.data + 1, hint.length - 1} : hint;
        require(has(mask, other) || !matcher_take(matcher, other), "a masked token was taken");
        require(matcher_take(matcher, token), "an allowed token was not taken");
        has_stopped = tokenizer_is_stop(probe->tokenizer, token);
        const Slice bytes = has_stopped ? slice_of("") : tokenizer_bytes(probe->tokenizer, token);
        buffer_append(&text, bytes.data, bytes.length);
        state = step_through(&pushdown, state, bytes);
    }
    printf("{\"finished\": %d, \"text\": \"", has_stopped);
    for (size_t i = 0; i < text.length; i++)
        printf("%02x", (uint8_t)text.data[i]);
    printf("\"}");
    buffer_free(&text);
    pushdown_free(&pushdown);
    matcher_free(matcher);
}

static void print_reading(const Probe *probe, Slice hex) {
    Buffer text = {0};
    for (size_t i = 0; i < hex.length; i += 2)
        buffer_append(&text, &(char){(char)strtol((char[]){hex.data[i], hex.data[i + 1], '\0'}, NULL, 16)}, 1);
    Error err;
    TokenList tokens = {0};
    require(tokenizer_encode(probe->tokenizer, (Slice){buffer_string(&text), text.length}, NULL, &tokens, &err),
            "no tokens");
    Matcher *matcher = matcher_new(probe->grammar, probe->index, &err);
    require(matcher, "no matcher");
    size_t taken = 0;
    double slowest = 0;
    const double start = clock_seconds();
    const uint64_t *mask = matcher_allowed(matcher, &err);
    for (double last = start; mask && taken < tokens.count; taken++) {
        const bool is_allowed = has(mask, tokens.ids[taken]);
        require(matcher_take(matcher, tokens.ids[taken]) == is_allowed, "taking disagrees with the mask");
        if (!is_allowed)
            break;
        mask = matcher_allowed(matcher, &err);
        const double now = clock_seconds();
        slowest = MAX(slowest, now - last);
        last = now;
    }
    printf("{\"accepted\": %d, \"tokens\": %zu, \"seconds\": %f, \"slowest\": %f, \"error\": \"%s\"}",
           mask && taken == tokens.count && has(mask, probe->index->stops.ids[0]), taken, clock_seconds() - start,
           slowest, mask ? "" : err.message);
    matcher_free(matcher);
    free(tokens.ids);
    buffer_free(&text);
}

static void answer(Probe *probe, json_object *request) {
    Error err;
    const double start = clock_seconds();
    Grammar *grammar = compile(request, &err);
    printf("{\"seconds\": %f, ", clock_seconds() - start);
    if (!grammar) {
        json_object *message = json_object_new_string(err.message);
        printf("\"code\": %d, \"error\": %s}\n", err.code, json_object_to_json_string(message));
        json_object_put(message);
        return;
    }
    probe->grammar = grammar;
    probe->hints = json_member(request, "hints");
    memcpy(probe->random, (unsigned short[]){1, (unsigned short)number(request, "seed"), 2}, sizeof probe->random);
    Buffer unenforced = {0};
    json_write_escaped(slice_of_buffer(&grammar->unenforced), &unenforced);
    printf("\"unenforced\": \"%s\", \"texts\": [", buffer_string(&unenforced));
    buffer_free(&unenforced);
    for (size_t i = 0; i < json_length(json_member(request, "texts")); i++) {
        printf("%s", i ? ", " : "");
        print_reading(probe, json_slice(json_object_array_get_idx(json_member(request, "texts"), i)));
    }
    printf("], \"walks\": [");
    for (int i = 0; i < number(request, "walks"); i++) {
        printf("%s", i ? ", " : "");
        print_walk(probe, i < number(request, "audits"));
    }
    puts("]}");
    grammar_free(grammar);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    Error err;
    const Checkpoint checkpoint = {.config.vocabulary = (int)strtol(argv[2], NULL, 10), .folder = argv[1]};
    Tokenizer *tokenizer = checkpoint_tokenizer(&checkpoint, &err);
    require(tokenizer, err.message);
    const double start = clock_seconds();
    TokenIndex *index = token_index_new(tokenizer, &err);
    require(index && index->stops.count, "no index, or no stop token");
    printf("{\"seconds\": %f}\n", clock_seconds() - start);
    Probe probe = {.tokenizer = tokenizer, .index = index};
    memset(probe.single, NO_TOKEN, sizeof probe.single);
    for (int32_t token = 0; token < tokenizer_size(tokenizer); token++)
        if (tokenizer_bytes(tokenizer, token).length == 1)
            probe.single[(uint8_t)*tokenizer_bytes(tokenizer, token).data] = token;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_object *request;
        require(json_parse(line, length - 1, &request, &err), err.message);
        answer(&probe, request);
        json_object_put(request);
    }
    free(line);
    token_index_free(index);
    tokenizer_free(tokenizer);
    return 0;
}
