#include "chat/output/constraint.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/output/answer_grammar.h"

enum { MIN_SHARED_ROOM = 16, ANSWER_TOKENS = 1024, MAX_BLANK_TOKENS = 8 };

static size_t mask_bytes(const Guide *guide) {
    return DIVIDE_UP((size_t)tokenizer_size(guide->model->tokenizer), 64) * sizeof *guide->mask;
}

static ReplyPhase first_phase(const Request *request, const Prefill *prefill) {
    return !request->conversation || prefill->is_answering ? PHASE_ANSWER
           : prefill->is_reasoning                         ? PHASE_REASONING
                                                           : PHASE_UNDECIDED;
}

// The answer keeps half of a short reply, and a quarter of a long one.
static int choose_budget(const Request *request, const Prompt *prompt, int room) {
    if (prompt->forbids_reasoning) // some templates have no switch, and some models pay it no heed
        return 0;
    const int asked = request->has_reasoning_budget ? request->reasoning_budget : INT_MAX;
    if (!request->ensures_answer || room < MIN_SHARED_ROOM)
        return asked;
    return MIN(asked, room - MAX(room / 4, MIN(room / 2, ANSWER_TOKENS)));
}

static bool needs_grammar(const Request *request, const Toolset *tools) {
    bool needs = request->answer_schema || (tools->count && tools->choice != CHOICE_AUTO);
    for (size_t i = 0; toolset_is_offered(tools) && i < tools->count; i++)
        needs |= tools->items[i].is_strict && !tools->items[i].is_barred;
    return needs;
}

static Grammar *compile(const Guide *guide, const Toolset *tools, Error *err) {
    Callable *callables = calloc(tools->count + 1, sizeof *callables);
    if (!callables) {
        error_out_of_memory(err);
        return NULL;
    }
    AnswerShape shape = {.schema = guide->request->answer_schema,
                         .format = chat_template_traits(guide->model->template, true)->call_format,
                         .tools = callables,
                         .must_call = tools->choice == CHOICE_REQUIRED,
                         .one_call = tools->one_call,
                         .limits = guide->request->grammar_limits};
    for (const Tool *tool = tools->items; toolset_is_offered(tools) && tool < tools->items + tools->count; tool++)
        if (!tool->is_barred)
            callables[shape.tool_count++] =
                (Callable){tool_name(tool), {tool_parameters(tool), tool->is_strict, tool->schema_path}};
    Grammar *grammar = answer_grammar(&shape, err);
    free(callables);
    return grammar;
}

// The index is slow to build and large, so a model whose users send no schema never builds it.
static bool open_matcher(Guide *guide, Error *err) {
    static pthread_mutex_t building = PTHREAD_MUTEX_INITIALIZER; // several threads prepare requests
    TokenIndex **shared = guide->model->token_index;
    pthread_mutex_lock(&building);
    if (!*shared)
        *shared = token_index_new(guide->model->tokenizer, err);
    const TokenIndex *index = *shared;
    pthread_mutex_unlock(&building);
    guide->matcher = index ? matcher_new(guide->grammar, index, err) : NULL;
    return guide->matcher != NULL;
}

bool guide_init(Guide *guide, const LoadedModel *model, const Request *request, const Prompt *prompt, int room,
                bool *blames_field, Error *err) {
    static const Toolset NO_TOOLS;
    const Tokenizer *tokenizer = model->tokenizer;
    const Toolset *tools = request->conversation ? &request->conversation->tools : &NO_TOOLS;
    const int32_t open = tokenizer_find_added(tokenizer, THINK_OPEN),
                  close = tokenizer_find_added(tokenizer, THINK_CLOSE);
    const bool spells_markers = open == NO_TOKEN || close == NO_TOKEN;
    *guide = (Guide){model,
                     request,
                     {first_phase(request, &prompt->prefill), prompt->prefill.is_resumed, spells_markers},
                     spells_markers ? NO_TOKEN : open,
                     spells_markers ? NO_TOKEN : close,
                     .budget = choose_budget(request, prompt, room),
                     .has_free_text = !request->answer_schema && tools->choice != CHOICE_REQUIRED};
    if (guide->start.phase != PHASE_ANSWER &&
        !tokenizer_encode(tokenizer, slice_of("\n" THINK_CLOSE "\n\n"), NULL, &guide->closing, err))
        return false;
    if (!needs_grammar(request, tools))
        return true;
    guide->grammar = compile(guide, tools, err);
    *blames_field = !guide->grammar && err->code != ERROR_MEMORY;
    if (!guide->grammar || !open_matcher(guide, err))
        return false;
    guide->mask = malloc(mask_bytes(guide));
    return guide->mask || FAIL_MEMORY(err);
}

void guide_free(Guide *guide) {
    matcher_free(guide->matcher);
    grammar_free(guide->grammar);
    free(guide->closing.ids);
    free(guide->mask);
}

static bool allows_calls(void *user, Slice calls) {
    const Guide *guide = user;
    return matcher_restart(guide->matcher, calls) && matcher_is_complete(guide->matcher);
}

CallCheck guide_call_check(Guide *guide) {
    return guide->matcher ? (CallCheck){allows_calls, guide} : (CallCheck){0};
}

static bool is_closing(const Guide *guide, const ReplyReader *reader) {
    if (guide->closed)
        return guide->closed < guide->closing.count;
    // A character or a marker that is under way is finished first.
    const int overdue = guide->reasoning_tokens - guide->budget;
    return reader->phase == PHASE_REASONING && overdue >= (reader->partial_length ? 3
                                                           : *reader->marker      ? (int)strlen(THINK_CLOSE)
                                                                                  : 0);
}

// What a token has after the end of a spelled closing marker, of which `marker_length` bytes came before it.
static Slice after_marker(const Guide *guide, int32_t token) {
    const Slice bytes = tokenizer_bytes(guide->model->tokenizer, token);
    const char *rest = &THINK_CLOSE[guide->marker_length];
    return slice_starts_with(bytes, rest) ? (Slice){bytes.data + strlen(rest), bytes.length - strlen(rest)}
                                          : slice_of("");
}

// A token such as >{" both ends the marker and begins the answer.
static const uint64_t *mask_ends_of_marker(Guide *guide, const uint64_t *usual) {
    uint64_t *mask =
        usual ? memcpy(guide->mask, usual, mask_bytes(guide)) : memset(guide->mask, 0xff, mask_bytes(guide));
    for (int32_t token = 0; token < tokenizer_size(guide->model->tokenizer); token++) {
        const Slice start = after_marker(guide, token);
        if (start.length && !matcher_restart(guide->matcher, start))
            mask[token / 64] &= ~(1ULL << token % 64);
    }
    return mask;
}

// Once a quote has closed, the grammar goes on from what the reader has not yet settled.
static bool resume_grammar(Guide *guide, const ReplyReader *reader, Error *err) {
    Buffer unsettled = {0};
    buffer_append(&unsettled, reader->calls.held.data, reader->calls.held.length);
    buffer_append(&unsettled, reader->partial, reader->partial_length);
    matcher_restart(guide->matcher, slice_of_buffer(&unsettled));
    const bool ok = !unsettled.failed || FAIL_MEMORY(err);
    buffer_free(&unsettled);
    return ok;
}

static bool steer_by_grammar(Guide *guide, const ReplyReader *reader, Steering *out, Error *err) {
    const bool was_suspended = guide->is_suspended;
    guide->is_suspended = guide->has_free_text && reader->calls.reading.syntax.format != CALLS_BARE &&
                          call_reader_is_quoting(&reader->calls);
    if (guide->is_suspended)
        return true;
    const uint64_t *allowed =
        !was_suspended || resume_grammar(guide, reader, err) ? matcher_allowed(guide->matcher, err) : NULL;
    const uint64_t *non_eos_mask = guide->has_free_text && !reader->calls.calls ? out->allowed : NULL;
    const bool may_reason = reader->phase == PHASE_UNDECIDED && guide->budget && guide->think_open != NO_TOKEN;
    out->allowed = allowed;
    if (!allowed || !(non_eos_mask || may_reason))
        return allowed != NULL;
    for (size_t i = 0; i < mask_bytes(guide) / sizeof *guide->mask; i++)
        guide->mask[i] = non_eos_mask ? allowed[i] & non_eos_mask[i] : allowed[i];
    if (may_reason)
        guide->mask[guide->think_open / 64] |= 1ULL << guide->think_open % 64;
    out->allowed = guide->mask;
    return true;
}

bool guide_steer(Guide *guide, const ReplyReader *reader, Steering *out, Error *err) {
    const uint64_t *non_eos_mask = guide->model->non_eos_mask;
    const bool owes_answer = guide->request->ensures_answer && !reply_reader_holds_call(reader);
    // A file that the model writes may hold the spelling of its end of turn.
    const bool must_go_on = (guide->unanswered && owes_answer) || call_reader_is_in_value(&reader->calls);
    *out = (Steering){.allowed = guide->request->ignore_eos || must_go_on ? non_eos_mask : NULL};
    guide->phase = reader->phase;
    guide->marker_length = slice_starts_with(slice_of(THINK_CLOSE), reader->marker) ? strlen(reader->marker) : 0;
    if (is_closing(guide, reader)) {
        *out = (Steering){.forces = true, .forced = guide->closing.ids[guide->closed++]};
    } else if (reader->phase == PHASE_REASONING) {
        out->kept = owes_answer || guide->matcher ? non_eos_mask : NULL;
        out->forced = guide->start.spells_markers ? guide->closing.ids[0] : guide->think_close;
        if (guide->matcher && guide->marker_length)
            out->allowed = mask_ends_of_marker(guide, out->allowed);
    } else if (guide->matcher) {
        return steer_by_grammar(guide, reader, out, err);
    }
    return true;
}

static void begin_answer(Guide *guide, Slice start) {
    guide->unanswered = slice_trim(start).length ? 0 : MAX_BLANK_TOKENS;
    if (guide->matcher)
        matcher_restart(guide->matcher, start);
}

void guide_take(Guide *guide, const ReplyReader *reader, const Draw *draw) {
    const int32_t token = draw->chosen.token;
    if (guide->phase == PHASE_REASONING || reader->phase == PHASE_REASONING) {
        guide->reasoning_tokens++;
        if (reader->phase == PHASE_ANSWER)
            begin_answer(guide, after_marker(guide, token));
        else if (draw->is_forced && !guide->closed) // in place of an end of turn
            guide->closed = 1;
        return;
    }
    const bool is_blank = !slice_trim(tokenizer_bytes(guide->model->tokenizer, token)).length;
    guide->unanswered = is_blank ? MAX(0, guide->unanswered - 1) : 0;
    if (guide->matcher && !guide->is_suspended)
        matcher_take(guide->matcher, token);
}
