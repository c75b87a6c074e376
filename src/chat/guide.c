#include "chat/guide.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/answer_grammar.h"

enum { MIN_SHARED_ROOM = 16, ANSWER_TOKENS = 1024, MAX_BLANK_TOKENS = 8 };

static size_t mask_bytes(const Guide *guide) {
    return DIVIDE_UP((size_t)tokenizer_size(guide->model->tokenizer), 64) * sizeof *guide->mask;
}

static ReplyPhase first_phase(const Tokenizer *tokenizer, const Request *request, bool starts_in_reasoning) {
    if (!request->conversation || tokenizer_find_added(tokenizer, THINK_OPEN) == NO_TOKEN ||
        tokenizer_find_added(tokenizer, THINK_CLOSE) == NO_TOKEN)
        return PHASE_ANSWER;
    return starts_in_reasoning                    ? PHASE_REASONING
           : request->conversation->is_unfinished ? PHASE_ANSWER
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
    bool needs = request->answer_schema || (toolset_is_offered(tools) && tools->choice != CHOICE_AUTO);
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
                         .one_call = tools->one_call};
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
    *guide = (Guide){model,
                     request,
                     first_phase(tokenizer, request, prompt->prefill.is_reasoning),
                     tokenizer_find_added(tokenizer, THINK_OPEN),
                     tokenizer_find_added(tokenizer, THINK_CLOSE),
                     .budget = choose_budget(request, prompt, room),
                     .banned = tools->choice == CHOICE_NONE ? tokenizer_find_added(tokenizer, CALL_OPEN) : NO_TOKEN};
    if (guide->phase != PHASE_ANSWER &&
        !tokenizer_encode(tokenizer, slice_of("\n" THINK_CLOSE "\n\n"), NULL, &guide->closing, err))
        return false;
    if (needs_grammar(request, tools)) {
        guide->grammar = compile(guide, tools, err);
        *blames_field = !guide->grammar && err->code != ERROR_MEMORY;
        if (!guide->grammar || !open_matcher(guide, err))
            return false;
    }
    if (!guide->matcher && guide->banned == NO_TOKEN)
        return true;
    guide->mask = malloc(mask_bytes(guide));
    return guide->mask || FAIL_MEMORY(err);
}

void guide_free(Guide *guide) {
    matcher_free(guide->matcher);
    grammar_free(guide->grammar);
    free(guide->closing.ids);
    free(guide->mask);
}

// `usual`, which may be NULL for all tokens, with one of them changed.
static const uint64_t *change_one(Guide *guide, const uint64_t *usual, int32_t token, bool allowed) {
    uint64_t *mask =
        usual ? memcpy(guide->mask, usual, mask_bytes(guide)) : memset(guide->mask, 0xff, mask_bytes(guide));
    mask[token / 64] = (mask[token / 64] & ~(1ULL << token % 64)) | (uint64_t)allowed << token % 64;
    return mask;
}

static bool is_closing(const Guide *guide, const ReplyReader *reader) {
    if (guide->closed)
        return guide->closed < guide->closing.count;
    // A character that is under way is finished first.
    const int overdue = guide->reasoning_tokens - guide->budget;
    return guide->phase == PHASE_REASONING && overdue >= (reader->partial_length ? 3 : 0);
}

bool guide_steer(Guide *guide, const ReplyReader *reader, Steering *out, Error *err) {
    const uint64_t *endless = guide->model->endless;
    const bool owes_answer = guide->request->ensures_answer && !reply_reader_holds_call(reader);
    // A file that the model writes may hold the spelling of its end of turn.
    const bool must_go_on = (guide->unanswered && owes_answer) || call_reader_is_in_value(&reader->calls);
    *out = (Steering){.allowed = guide->request->ignore_eos || must_go_on ? endless : NULL};
    if (is_closing(guide, reader)) {
        *out = (Steering){.forces = true, .forced = guide->closing.ids[guide->closed++]};
    } else if (guide->phase == PHASE_REASONING) {
        out->kept = owes_answer || guide->matcher ? endless : NULL;
        out->forced = guide->think_close;
    } else if (guide->matcher) {
        out->allowed = matcher_allowed(guide->matcher, err);
        if (out->allowed && guide->phase == PHASE_UNDECIDED && guide->budget)
            out->allowed = change_one(guide, out->allowed, guide->think_open, true);
        return out->allowed != NULL;
    } else if (guide->banned != NO_TOKEN) {
        out->allowed = change_one(guide, out->allowed, guide->banned, false);
    }
    return true;
}

void guide_take(Guide *guide, int32_t token) {
    const bool is_blank = !slice_trim(tokenizer_bytes(guide->model->tokenizer, token)).length;
    if (guide->phase == PHASE_REASONING || (guide->phase == PHASE_UNDECIDED && token == guide->think_open)) {
        guide->reasoning_tokens++;
        guide->phase = token == guide->think_close ? PHASE_ANSWER : PHASE_REASONING;
        guide->unanswered = guide->phase == PHASE_ANSWER ? MAX_BLANK_TOKENS : 0;
        return;
    }
    guide->unanswered = is_blank ? MAX(0, guide->unanswered - 1) : 0;
    if (guide->matcher || !is_blank)
        guide->phase = PHASE_ANSWER;
    if (guide->matcher)
        matcher_take(guide->matcher, token);
}
