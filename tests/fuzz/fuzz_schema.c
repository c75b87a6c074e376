// Settings, then a schema for an answer or for a tool. A random walk through its masks must meet no dead end, each
// mask must agree with stepping through a token's bytes, and a walk that ends must have written JSON that keeps a
// constant's keys and digits, and the order of an answer's keys. What a strict schema is refused for, a lenient one
// must list.
#include <stdlib.h>
#include <string.h>

#include "chat/output/answer_grammar.h"
#include "chat/output/call_reader.h"
#include "harness.h"
#include "text/grammar/matcher.h"
#include "text/grammar/pushdown.h"

enum { MAX_STEPS = 100, AUDITS_A_STEP = 8, FEW_THREADS = 8 };

static const Tokenizer *tokenizer;
static const TokenIndex *token_index;
static Toolset tools;

void fuzz_setup(void) {
    Error err;
    tokenizer = load_tokenizer("model.gguf");
    token_index = token_index_new(tokenizer, &err);
    REQUIRE(token_index);
    REQUIRE(toolset_add(&tools, &(Tool){.definition = json_literal("{\"function\": {\"name\": \"f\"}}")}));
}

static StateId step_through(Pushdown *pushdown, StateId state, int32_t token) {
    if (tokenizer_is_stop(tokenizer, token))
        return pushdown_is_complete(pushdown, state) ? state : STATE_DEAD;
    const Slice bytes = token_index_text(token_index, token);
    for (size_t i = 0; i < bytes.length && state != STATE_DEAD; i++)
        state = pushdown_step(pushdown, state, bytes.data[i]);
    return bytes.length ? state : STATE_DEAD;
}

// Returns whether it came to a stop token.
static bool walk(const Grammar *grammar, unsigned seed, Buffer *text) {
    Error err;
    Matcher *matcher = matcher_new(grammar, token_index, &err);
    if (!accepted(matcher, &err))
        return false;
    Pushdown pushdown;
    StateId state = pushdown_init(&pushdown, grammar);
    bool has_stopped = false;
    for (int step = 0; step < MAX_STEPS && !has_stopped; step++) {
        const uint64_t *mask = matcher_allowed(matcher, &err);
        if (!accepted(mask, &err))
            break;
        for (int i = 0; i < AUDITS_A_STEP; i++) {
            const int32_t other = rand_r(&seed) % tokenizer_size(tokenizer);
            const bool fits = step_through(&pushdown, state, other) != STATE_DEAD;
            const bool may_be_left_out =
                tokenizer_bytes(tokenizer, other).length > 1 && pushdown_thread_count(&pushdown, state) > FEW_THREADS;
            REQUIRE(mask_has(mask, other) == fits || (fits && may_be_left_out));
        }
        const int32_t token = pick_token(tokenizer, mask, &seed);
        state = step_through(&pushdown, state, token);
        REQUIRE(state != STATE_DEAD && matcher_take(matcher, token));
        has_stopped = tokenizer_is_stop(tokenizer, token);
        if (!has_stopped)
            buffer_append(text, tokenizer_bytes(tokenizer, token).data, tokenizer_bytes(tokenizer, token).length);
    }
    pushdown_free(&pushdown);
    matcher_free(matcher);
    return has_stopped;
}

static void keep_arguments(void *arguments, PieceKind kind, Slice piece) {
    REQUIRE(kind != PIECE_TEXT);
    if (kind == PIECE_ARGUMENTS)
        buffer_append(arguments, piece.data, piece.length);
}

static void check_call(Slice text, const ChatFormat *format) {
    Buffer arguments = {0};
    CallReader reader;
    call_reader_init(&reader,
                     (CallReading){{&tools, format, .is_checked = true}, .give = keep_arguments, .user = &arguments});
    call_reader_feed(&reader, text);
    call_reader_finish(&reader, false);
    REQUIRE(reader.calls == 1 && reader.parser.is_whole && is_json(slice_of_buffer(&arguments)));
    call_reader_free(&reader);
    buffer_free(&arguments);
}

static void check_constant(json_object *constant, json_object *written) {
    if (json_big_integer(constant).length)
        REQUIRE(same_bytes(json_big_integer(constant), json_big_integer(written)));
    for (size_t i = 0; i < json_length(constant); i++)
        check_constant(json_object_array_get_idx(constant, i), json_object_array_get_idx(written, i));
    if (!json_object_is_type(constant, json_type_object))
        return;
    json_object_object_foreach (constant, key, value) {
        json_object *same = NULL;
        REQUIRE(json_object_object_get_ex(written, key, &same));
        check_constant(value, same);
    }
}

static void check_order(json_object *properties, json_object *written) {
    const struct lh_entry *listed = lh_table_head(json_object_get_object(properties));
    for (const struct lh_entry *member = lh_table_head(json_object_get_object(written)); member;
         member = lh_entry_next(member)) {
        if (!json_object_object_get_ex(properties, lh_entry_k(member), NULL))
            continue;
        while (listed && strcmp(lh_entry_k(listed), lh_entry_k(member)) != 0)
            listed = lh_entry_next(listed);
        REQUIRE(listed);
    }
}

static void check_answer(const Schema *schema, Slice text) {
    REQUIRE(is_json(text));
    json_object *written = take_json(&text), *properties = json_member(schema->root, "properties");
    if (schema->is_strict && written)
        check_constant(json_member(schema->root, "const"), written);
    if (schema->is_strict && json_object_is_type(properties, json_type_object) &&
        json_object_is_type(written, json_type_object))
        check_order(properties, written);
    json_object_put(written);
}

static void check_listed(Schema schema) {
    Error err;
    schema.is_strict = false;
    Grammar *grammar = answer_grammar(&(AnswerShape){.schema = &schema}, &err);
    REQUIRE(grammar && slice_starts_with(slice_of_buffer(&grammar->unenforced), schema.path));
    for (const char *c = buffer_string(&grammar->unenforced); *c; c++)
        REQUIRE(*c >= ' ' && *c <= '~');
    grammar_free(grammar);
}

bool fuzz_one(Slice input) {
    Slice settings = take_part(&input);
    Slice again = input;
    Schema schema = {take_json(&input), take_choice(&settings, 2), "schema"};
    const bool is_call = take_choice(&settings, 2);
    const AnswerShape shape = {.schema = is_call ? NULL : &schema,
                               .format = take_format(&settings),
                               .tools = &(Callable){slice_of("f"), schema},
                               .tool_count = is_call,
                               .must_call = is_call,
                               .one_call = true};
    if (!schema.root)
        return false;
    Error err = {0};
    Grammar *grammar = answer_grammar(&shape, &err);
    if (!grammar && !is_call && err.code != ERROR_LIMIT)
        check_listed(schema);
    json_object_put(schema.root); // the grammar borrows nothing
    if (!accepted(grammar, &err)) {
        REQUIRE(schema.is_strict && slice_starts_with(slice_of(err.message), schema.path));
        return false;
    }
    schema.root = take_json(&again);
    Buffer text = {0};
    const bool has_stopped = walk(grammar, take_choice(&settings, 256), &text);
    if (has_stopped && is_call)
        check_call(slice_of_buffer(&text), shape.format);
    else if (has_stopped)
        check_answer(&schema, slice_of_buffer(&text));
    json_object_put(schema.root);
    buffer_free(&text);
    grammar_free(grammar);
    return true;
}
