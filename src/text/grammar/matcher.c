#include "text/grammar/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/grammar/pushdown.h"

enum { KEPT_MASKS = 16, SAMPLED_THREADS = 16 };

// Masks are made on the engine's thread, so every other request waits for them. In the pushdown's units.
enum { MASK_WORK = 1500 * 1000, MAX_WORK = 10 * 1000 * 1000 };

typedef struct {
    StateId state; // STATE_UNKNOWN while it holds nothing
    uint64_t used_at;
    uint64_t *bits;
} KeptMask;

struct Matcher {
    const TokenIndex *index;
    Pushdown pushdown;
    StateId state;
    StateId start;   // STATE_UNKNOWN once states have been numbered anew
    bool is_overrun; // a step that could not be done without was past a limit
    KeptMask masks[KEPT_MASKS];
    uint64_t clock;
    uint64_t bits[]; // [KEPT_MASKS][mask_words]
};

static void allow(uint64_t *mask, int32_t token) {
    mask[token / 64] |= 1ULL << token % 64;
}

// Tries the group's tokens that have more than `known` characters.
static void walk_trie(Pushdown *pushdown, StateId start, const TokenGroup *group, int known, uint64_t *mask) {
    StateId path[MAX_TOKEN_BYTES + 1];
    path[0] = start;
    int64_t visits = 0;
    for (const TrieNode *node = group->nodes, *end = node + group->node_count; node < end; visits++) {
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a node's parent comes before it
        const StateId to = node->longest > known ? pushdown_step(pushdown, path[node->depth], node->byte) : STATE_DEAD;
        if (to == STATE_DEAD) {
            node = group->nodes + node->skip;
            continue;
        }
        path[node->depth + 1] = to;
        if (node->token != NO_TOKEN)
            allow(mask, node->token);
        node++;
    }
    pushdown->work_left -= visits / 2;
}

// Misses some if the work runs out.
static void add_tokens(Matcher *matcher, StateId state, uint64_t *restrict mask) {
    const TokenIndex *index = matcher->index;
    const size_t words = index->mask_words;
    for (const TokenGroup *group = index->groups; group < index->groups + TOKEN_GROUPS; group++) {
        const int run =
            group->masks ? pushdown_sure_run(&matcher->pushdown, state, group->alphabet, group->longest) : 0;
        const int known = run == group->longest ? run : MIN(run, SHORT_TOKEN);
        if (known) {
            const uint64_t *ready = group->masks + MIN(known - 1, SHORT_TOKEN) * words;
            for (size_t i = 0; i < words; i++)
                mask[i] |= ready[i];
        }
        if (known < group->longest)
            walk_trie(&matcher->pushdown, state, group, known, mask);
    }
}

// With these alone, every text can be written.
static void add_single_bytes(Matcher *matcher, StateId state, uint64_t *mask) {
    Pushdown *pushdown = &matcher->pushdown;
    pushdown->work_left = MAX_WORK;
    for (const TokenGroup *group = matcher->index->groups; group < matcher->index->groups + TOKEN_GROUPS; group++)
        for (int32_t at = 0; at < group->node_count; at = group->nodes[at].skip)
            if (group->nodes[at].token != NO_TOKEN &&
                pushdown_step(pushdown, state, group->nodes[at].byte) != STATE_DEAD)
                allow(mask, group->nodes[at].token);
    matcher->is_overrun |= pushdown->work_left < 0;
}

// Many threads together make a new state at every node of a trie, while one alone has few.
static void add_tokens_of_some_threads(Matcher *matcher, StateId state, uint64_t *mask) {
    Pushdown *pushdown = &matcher->pushdown;
    const size_t count = pushdown_thread_count(pushdown, state), sampled = MIN(count, (size_t)SAMPLED_THREADS);
    pushdown->work_left = MASK_WORK;
    for (size_t i = 0; i < sampled && pushdown->work_left > 0; i++)
        add_tokens(matcher, pushdown_thread_alone(pushdown, state, i * count / sampled), mask);
}

static void fill_mask(Matcher *matcher, StateId state, uint64_t *mask) {
    const TokenIndex *index = matcher->index;
    memset(mask, 0, index->mask_words * sizeof *mask);
    matcher->pushdown.work_left = MASK_WORK;
    add_tokens(matcher, state, mask);
    if (matcher->pushdown.work_left < 0) {
        add_single_bytes(matcher, state, mask);
        add_tokens_of_some_threads(matcher, state, mask);
    }
    if (pushdown_is_complete(&matcher->pushdown, state))
        for (size_t i = 0; i < index->stops.count; i++)
            allow(mask, index->stops.ids[i]);
}

static bool check_health(const Matcher *matcher, Error *err) {
    if (matcher->pushdown.failed)
        return FAIL_MEMORY(err);
    return !matcher->is_overrun ||
           FAIL(err, ERROR_LIMIT, "the schemas keep too many alternatives open at one place in the answer");
}

static void collect(Matcher *matcher) {
    if (matcher->pushdown.failed || !pushdown_collect(&matcher->pushdown, &matcher->state))
        return;
    matcher->start = STATE_UNKNOWN;
    for (int i = 0; i < KEPT_MASKS; i++)
        matcher->masks[i].state = STATE_UNKNOWN;
    matcher->is_overrun |= pushdown_is_overfull(&matcher->pushdown);
}

const uint64_t *matcher_allowed(Matcher *matcher, Error *err) {
    Pushdown *pushdown = &matcher->pushdown;
    if (!check_health(matcher, err))
        return NULL;
    pushdown->work_left = MAX_WORK;
    const StateId state = pushdown_forget_lengths(pushdown, matcher->state, matcher->index->longest);
    matcher->is_overrun |= pushdown->work_left < 0;
    KeptMask *kept = matcher->masks; // the state's own, or else the one unused for longest
    for (KeptMask *other = kept + 1; other < matcher->masks + KEPT_MASKS && kept->state != state; other++)
        if (other->state == state || other->used_at < kept->used_at)
            kept = other;
    if (kept->state != state)
        fill_mask(matcher, state, kept->bits);
    kept->state = state;
    kept->used_at = ++matcher->clock;
    collect(matcher); // now, since many matchers may wait for their next tokens at once
    return check_health(matcher, err) ? kept->bits : NULL;
}

static bool take_text(Matcher *matcher, Slice text) {
    Pushdown *pushdown = &matcher->pushdown;
    StateId state = pushdown->failed ? STATE_DEAD : matcher->state;
    pushdown->work_left = MAX_WORK;
    for (size_t i = 0; i < text.length && state != STATE_DEAD; i++)
        state = pushdown_step(pushdown, state, text.data[i]);
    matcher->is_overrun |= pushdown->work_left < 0;
    if (state != STATE_DEAD)
        matcher->state = state;
    return state != STATE_DEAD;
}

bool matcher_take(Matcher *matcher, int32_t token) {
    if (token < 0 || token >= tokenizer_size(matcher->index->tokenizer))
        return false;
    if (tokenizer_is_stop(matcher->index->tokenizer, token))
        return matcher_is_complete(matcher);
    const Slice text = token_index_text(matcher->index, token);
    return text.length && take_text(matcher, text);
}

bool matcher_restart(Matcher *matcher, Slice text) {
    matcher->pushdown.work_left = INT64_MAX; // the start takes no more than the grammar's size
    if (matcher->start == STATE_UNKNOWN)
        matcher->start = pushdown_start(&matcher->pushdown);
    matcher->state = matcher->start;
    return take_text(matcher, text);
}

bool matcher_is_complete(const Matcher *matcher) {
    return !matcher->pushdown.failed && pushdown_is_complete(&matcher->pushdown, matcher->state);
}

size_t matcher_bytes(const Matcher *matcher) {
    const size_t masks = MIN(matcher->clock, (uint64_t)KEPT_MASKS) * matcher->index->mask_words * sizeof *matcher->bits;
    return grammar_bytes(matcher->pushdown.grammar) + pushdown_bytes(&matcher->pushdown) + masks;
}

Matcher *matcher_new(const Grammar *grammar, const TokenIndex *index, Error *err) {
    Matcher *matcher = malloc(sizeof *matcher + KEPT_MASKS * index->mask_words * sizeof *matcher->bits);
    if (!matcher) {
        error_out_of_memory(err);
        return NULL;
    }
    *matcher = (Matcher){.index = index};
    for (int i = 0; i < KEPT_MASKS; i++)
        matcher->masks[i].bits = matcher->bits + i * index->mask_words;
    matcher->state = matcher->start = pushdown_init(&matcher->pushdown, grammar);
    if (matcher_allowed(matcher, err)) // so that the first mask is made on the caller's thread
        return matcher;
    matcher_free(matcher);
    return NULL;
}

void matcher_free(Matcher *matcher) {
    if (matcher)
        pushdown_free(&matcher->pushdown);
    free(matcher);
}
