#include "text/grammar/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/grammar/pushdown.h"

enum { KEPT_MASKS = 16 };

typedef struct {
    StateId state; // STATE_UNKNOWN while it holds nothing
    uint64_t used_at;
    uint64_t *bits;
} KeptMask;

struct Matcher {
    const TokenIndex *index;
    Pushdown pushdown;
    StateId state;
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
    for (const TrieNode *node = group->nodes, *end = node + group->node_count; node < end;) {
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
}

static void fill_mask(Matcher *matcher, StateId state, uint64_t *restrict mask) {
    const TokenIndex *index = matcher->index;
    const size_t words = index->mask_words;
    memset(mask, 0, words * sizeof *mask);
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
    if (pushdown_is_complete(&matcher->pushdown, state))
        for (size_t i = 0; i < index->stops.count; i++)
            allow(mask, index->stops.ids[i]);
}

const uint64_t *matcher_allowed(Matcher *matcher) {
    Pushdown *pushdown = &matcher->pushdown;
    if (!pushdown->failed && pushdown_collect(pushdown, &matcher->state))
        for (int i = 0; i < KEPT_MASKS; i++)
            matcher->masks[i].state = STATE_UNKNOWN;
    if (pushdown->failed)
        return NULL;
    const StateId state = pushdown_forget_lengths(pushdown, matcher->state, matcher->index->longest);
    KeptMask *kept = matcher->masks; // the state's own, or else the one unused for longest
    for (KeptMask *other = kept + 1; other < matcher->masks + KEPT_MASKS && kept->state != state; other++)
        if (other->state == state || other->used_at < kept->used_at)
            kept = other;
    if (kept->state != state)
        fill_mask(matcher, state, kept->bits);
    kept->state = state;
    kept->used_at = ++matcher->clock;
    return pushdown->failed ? NULL : kept->bits;
}

bool matcher_take(Matcher *matcher, int32_t token) {
    if (matcher->pushdown.failed || token < 0 || token >= tokenizer_size(matcher->index->tokenizer))
        return false;
    if (tokenizer_is_stop(matcher->index->tokenizer, token))
        return pushdown_is_complete(&matcher->pushdown, matcher->state);
    const Slice text = token_index_text(matcher->index, token);
    StateId state = text.length ? matcher->state : STATE_DEAD;
    for (size_t i = 0; i < text.length && state != STATE_DEAD; i++)
        state = pushdown_step(&matcher->pushdown, state, text.data[i]);
    if (state != STATE_DEAD)
        matcher->state = state;
    return state != STATE_DEAD;
}

Matcher *matcher_new(const Grammar *grammar, const TokenIndex *index, Error *err) {
    Matcher *matcher = malloc(sizeof *matcher + KEPT_MASKS * index->mask_words * sizeof *matcher->bits);
    if (matcher) {
        *matcher = (Matcher){.index = index};
        for (int i = 0; i < KEPT_MASKS; i++)
            matcher->masks[i].bits = matcher->bits + i * index->mask_words;
        matcher->state = pushdown_init(&matcher->pushdown, grammar);
        if (matcher_allowed(matcher)) // so that the first mask is made on the caller's thread
            return matcher;
    }
    matcher_free(matcher);
    error_out_of_memory(err);
    return NULL;
}

void matcher_free(Matcher *matcher) {
    if (matcher)
        pushdown_free(&matcher->pushdown);
    free(matcher);
}
