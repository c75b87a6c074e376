#include "chat/output/constraint.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum { MIN_SHARED_ROOM = 16, ANSWER_TOKENS = 1024, MAX_BLANK_TOKENS = 8 };

static size_t mask_bytes(const Constraint *constraint) {
    return DIVIDE_UP((size_t)tokenizer_size(constraint->vocabulary.tokenizer), 64) * sizeof *constraint->mask;
}

// The answer keeps half of a short reply, and a quarter of a long one.
static int choose_budget(const ReplyOptions *options, const ReplyStart *start, int room) {
    if (start->forbids_reasoning) // some templates have no switch, and some models pay it no heed
        return 0;
    const int asked = options->has_reasoning_budget ? options->reasoning_budget : INT_MAX;
    if (!options->ensures_answer || room < MIN_SHARED_ROOM)
        return asked;
    return MIN(asked, room - MAX(room / 4, MIN(room / 2, ANSWER_TOKENS)));
}

static bool prepare_closing(Constraint *constraint, const ReplyFormat *format, Error *err) {
    const Tokenizer *tokenizer = constraint->vocabulary.tokenizer;
    if (!tokenizer_encode(tokenizer, slice_of(format->reasoning->closing), NULL, &constraint->closing, err))
        return false;
    if (format->spells_markers) {
        constraint->close_token = constraint->closing.ids[0];
    } else {
        constraint->open_token = tokenizer_find_added(tokenizer, format->reasoning->open);
        constraint->close_token = tokenizer_find_added(tokenizer, format->reasoning->close);
    }
    return true;
}

static bool needs_grammar(const ReplyOptions *options, const Toolset *tools) {
    bool needs = options->answer_schema || (tools->count && tools->choice != CHOICE_AUTO);
    for (size_t i = 0; toolset_is_offered(tools) && i < tools->count; i++)
        needs |= tools->items[i].is_strict && !tools->items[i].is_barred;
    return needs;
}

static Grammar *compile(const ReplyOptions *options, const Toolset *tools, const ReplyFormat *format, Error *err) {
    Callable *callables = calloc(tools->count + 1, sizeof *callables);
    if (!callables) {
        error_out_of_memory(err);
        return NULL;
    }
    AnswerShape shape = {.schema = options->answer_schema,
                         .format = format->calls,
                         .marks_tokens = format->marks_tokens,
                         .tools = callables,
                         .must_call = tools->choice == CHOICE_REQUIRED,
                         .one_call = tools->one_call,
                         .limits = options->grammar_limits};
    for (const Tool *tool = tools->items; toolset_is_offered(tools) && tool < tools->items + tools->count; tool++)
        if (!tool->is_barred)
            callables[shape.tool_count++] =
                (Callable){tool_name(tool), {tool_parameters(tool), tool->is_strict, tool->schema_path}};
    Grammar *grammar = answer_grammar(&shape, err);
    free(callables);
    return grammar;
}

// The index is slow to build and large, so a model whose users send no schema never builds it.
static bool open_matcher(Constraint *constraint, Error *err) {
    static pthread_mutex_t building = PTHREAD_MUTEX_INITIALIZER; // several threads prepare requests
    TokenIndex **shared = constraint->vocabulary.token_index;
    pthread_mutex_lock(&building);
    if (!*shared)
        *shared = token_index_new(constraint->vocabulary.tokenizer, err);
    const TokenIndex *index = *shared;
    pthread_mutex_unlock(&building);
    constraint->matcher = index ? matcher_new(constraint->grammar, index, err) : NULL;
    return constraint->matcher != NULL;
}

bool constraint_init(Constraint *constraint, ConstraintVocabulary vocabulary, const ReplyOptions *options,
                     const ReplyStart *start, int room, bool *blames_field, Error *err) {
    static const Toolset NO_TOOLS;
    const Toolset *tools = options->tools ?: &NO_TOOLS;
    *constraint = (Constraint){.vocabulary = vocabulary,
                               .options = options,
                               .open_token = NO_TOKEN,
                               .budget = choose_budget(options, start, room),
                               .has_free_text = !options->answer_schema && tools->choice != CHOICE_REQUIRED};
    if (start->phase != PHASE_ANSWER && !prepare_closing(constraint, &start->format, err))
        return false;
    if (!needs_grammar(options, tools))
        return true;
    constraint->grammar = compile(options, tools, &start->format, err);
    *blames_field = !constraint->grammar && err->code != ERROR_MEMORY;
    if (!constraint->grammar || !open_matcher(constraint, err))
        return false;
    constraint->mask = malloc(mask_bytes(constraint));
    return constraint->mask || FAIL_MEMORY(err);
}

void constraint_free(Constraint *constraint) {
    matcher_free(constraint->matcher);
    grammar_free(constraint->grammar);
    free(constraint->closing.ids);
    free(constraint->mask);
}

static bool allows_calls(void *user, Slice calls) {
    const Constraint *constraint = user;
    return matcher_restart(constraint->matcher, calls) && matcher_is_complete(constraint->matcher);
}

CallCheck constraint_call_check(Constraint *constraint) {
    return constraint->matcher ? (CallCheck){allows_calls, constraint} : (CallCheck){0};
}

// A character or a marker that is under way when the budget runs out is finished first.
static bool is_closing(const Constraint *constraint, const ReplyPlace *place) {
    if (constraint->closed)
        return constraint->closed < constraint->closing.count;
    return place->phase == PHASE_REASONING &&
           constraint->reasoning_tokens - constraint->budget >= (int)place->unfinished;
}

// Bans each token that would end a spelled closing marker and begin an answer that the grammar refuses, such as >{"
// where the answer is an array. `rest` is what the marker still lacks.
static const uint64_t *mask_ends_of_marker(Constraint *constraint, const char *rest, const uint64_t *usual) {
    const Tokenizer *tokenizer = constraint->vocabulary.tokenizer;
    const size_t size = mask_bytes(constraint), skipped = strlen(rest);
    uint64_t *mask = usual ? memcpy(constraint->mask, usual, size) : memset(constraint->mask, 0xff, size);
    for (int32_t token = 0; token < tokenizer_size(tokenizer); token++) {
        const Slice bytes = tokenizer_bytes(tokenizer, token);
        if (bytes.length > skipped && slice_starts_with(bytes, rest) &&
            !matcher_restart(constraint->matcher, (Slice){bytes.data + skipped, bytes.length - skipped}))
            mask[token / 64] &= ~(1ULL << token % 64);
    }
    return mask;
}

// Once a quote has closed, the grammar goes on from what the parser has not yet settled.
static bool resume_grammar(Constraint *constraint, const ReplyParser *parser, Error *err) {
    Buffer unsettled = {0};
    reply_parser_unsettled(parser, &unsettled);
    matcher_restart(constraint->matcher, slice_of_buffer(&unsettled));
    const bool ok = !unsettled.failed || FAIL_MEMORY(err);
    buffer_free(&unsettled);
    return ok;
}

static bool steer_by_grammar(Constraint *constraint, const ReplyParser *parser, const ReplyPlace *place, Steering *out,
                             Error *err) {
    const bool was_suspended = constraint->is_suspended;
    constraint->is_suspended = constraint->has_free_text && place->is_quoting;
    if (constraint->is_suspended)
        return true;
    if (was_suspended && !resume_grammar(constraint, parser, err))
        return false;
    const uint64_t *by_grammar = matcher_allowed(constraint->matcher, err);
    const uint64_t *usual = constraint->has_free_text && !place->has_call ? out->allowed : NULL;
    const bool may_reason = place->phase == PHASE_UNDECIDED && constraint->budget && constraint->open_token != NO_TOKEN;
    out->allowed = by_grammar;
    if (!by_grammar || !(usual || may_reason))
        return by_grammar != NULL;
    for (size_t i = 0; i < mask_bytes(constraint) / sizeof *constraint->mask; i++)
        constraint->mask[i] = usual ? by_grammar[i] & usual[i] : by_grammar[i];
    if (may_reason)
        constraint->mask[constraint->open_token / 64] |= 1ULL << constraint->open_token % 64;
    out->allowed = constraint->mask;
    return true;
}

bool constraint_steer(Constraint *constraint, const ReplyParser *parser, Steering *out, Error *err) {
    const ReplyPlace place = reply_parser_place(parser);
    const uint64_t *non_eos_mask = constraint->vocabulary.non_eos_mask;
    const bool owes_answer = constraint->options->ensures_answer && !place.holds_call;
    // A file that the model writes may hold the spelling of its end of turn.
    const bool must_go_on = (constraint->unanswered && owes_answer) || place.is_in_value;
    *out = (Steering){.allowed = constraint->options->ignore_eos || must_go_on ? non_eos_mask : NULL};
    if (is_closing(constraint, &place)) {
        *out = (Steering){.forces = true, .forced = constraint->closing.ids[constraint->closed++]};
    } else if (place.phase == PHASE_REASONING) {
        out->kept = owes_answer || constraint->matcher ? non_eos_mask : NULL;
        out->forced = constraint->close_token;
        if (constraint->matcher && place.closing)
            out->allowed = mask_ends_of_marker(constraint, place.closing, out->allowed);
    } else if (constraint->matcher) {
        return steer_by_grammar(constraint, parser, &place, out, err);
    }
    return true;
}

static void begin_answer(Constraint *constraint, Slice start) {
    constraint->unanswered = slice_trim(start).length ? 0 : MAX_BLANK_TOKENS;
    if (constraint->matcher)
        matcher_restart(constraint->matcher, start);
}

void constraint_take(Constraint *constraint, const ReplyParser *parser, const Draw *draw) {
    const int32_t token = draw->chosen.token;
    if (parser->last.is_reasoning) {
        constraint->reasoning_tokens++;
        if (parser->last.ends_reasoning)
            begin_answer(constraint, parser->last.answer_start);
        else if (draw->is_forced && !constraint->closed) // the first closing token, in place of an end of turn
            constraint->closed = 1;
        return;
    }
    const bool is_blank = !slice_trim(tokenizer_bytes(constraint->vocabulary.tokenizer, token)).length;
    constraint->unanswered = is_blank ? MAX(0, constraint->unanswered - 1) : 0;
    if (constraint->matcher && !constraint->is_suspended)
        matcher_take(constraint->matcher, token);
}
