#include "engine/sampling/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "engine/sampling/stage.h"

// The noise lies between -3.7 and 37.5, so a token this far behind the best, after temperature, can never be drawn.
static const float UNREACHABLE = 42;

struct Sampler {
    float *adjusted; // [vocabulary] logits after biases and rescoring
    bool *seen;      // all false between draws
    Candidate candidates[];
};

Sampler *sampler_new(int vocabulary) {
    Sampler *sampler = calloc(1, sizeof *sampler + (sizeof(Candidate) + sizeof(float) + sizeof(bool)) * vocabulary);
    if (sampler) {
        sampler->adjusted = (float *)(sampler->candidates + vocabulary);
        sampler->seen = (bool *)(sampler->adjusted + vocabulary);
    }
    return sampler;
}

static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static double gumbel_noise(uint64_t seed, int position, int32_t token) {
    const uint64_t bits = mix(mix(seed + 0x9e3779b97f4a7c15) + ((uint64_t)position << 32 | (uint32_t)token));
    return -log(-log(((double)(bits >> 12) + 0.5) * 0x1p-52));
}

// Restores a heap whose root ranks first, or with `worst_first`, last.
static void sift_down(Candidate *heap, int count, int at, bool worst_first) {
    const Candidate moving = heap[at];
    for (int child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && ranks_before(heap[child + 1], heap[child]) != worst_first)
            child++;
        if (ranks_before(moving, heap[child]) != worst_first)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void make_heap(Candidate *heap, int count, bool worst_first) {
    for (int at = count / 2 - 1; at >= 0; at--)
        sift_down(heap, count, at, worst_first);
}

// A bit for each of the 64 tokens from `first` that is allowed, or none if no logit among them reaches `lowest`. Scans
// pass over a word with none, as most are, and the test of a whole word is a loop that compilers vectorise.
static uint64_t worth_scanning(const float *logits, int count, const uint64_t *allowed, int32_t first, float lowest) {
    const uint64_t bits = allowed ? allowed[first / 64] : UINT64_MAX;
    if (!bits || first + 64 > count)
        return bits;
    const float *word = logits + first;
    int reaching = 0;
    for (int i = 0; i < 64; i++)
        reaching += word[i] >= lowest;
    return reaching ? bits : 0;
}

// The best `limit` allowed tokens whose logits reach `lowest`, in no order. Returns how many there are.
static int collect_best(const float *logits, int count, const uint64_t *allowed, float lowest, int limit,
                        Candidate *out) {
    int kept = 0;
    for (int32_t first = 0; first < count; first += 64) {
        const uint64_t bits = worth_scanning(logits, count, allowed, first, lowest);
        for (int32_t token = first, end = bits ? MIN(first + 64, count) : 0; token < end; token++) {
            if (logits[token] < lowest || !(bits >> (token - first) & 1))
                continue;
            const Candidate candidate = {logits[token], token};
            if (kept < limit) {
                out[kept++] = candidate;
                if (kept == limit)
                    make_heap(out, kept, true);
            } else if (ranks_before(candidate, out[0])) {
                out[0] = candidate;
                sift_down(out, kept, 0, true);
                lowest = out[0].score;
            }
        }
    }
    return kept;
}

// The stages that have an effect. The first `rescoring` of them change logits by id before any filter, and so may act
// on a row as it comes.
typedef struct {
    const SamplerStage *stages[MAX_SAMPLER_STAGES];
    int count, rescoring;
    StageBounds bounds;
    bool is_greedy; // no stage after the rescoring ones can change which token is taken
} Chain;

static void make_chain(const Sampling *sampling, Chain *chain) {
    StageBounds *bounds = &chain->bounds;
    chain->count = chain->rescoring = 0;
    *bounds = (StageBounds){.scale = 1};
    for (const char *letter = sampler_order_letters(&sampling->order); *letter && bounds->scale > 0; letter++) {
        const SamplerStage *stage = sampler_stage(*letter);
        if (!stage->is_active || !stage->is_active(sampling))
            continue;
        if (stage->rescore && chain->rescoring == chain->count) {
            chain->rescoring++;
        } else if (stage->needs != NEEDS_BEST) {
            bounds->reach = fmaxf(bounds->reach, stage->needs == NEEDS_MASS ? UNREACHABLE * bounds->scale : INFINITY);
            bounds->needs_tail = true;
        }
        if (stage->narrow)
            stage->narrow(sampling, bounds);
        chain->stages[chain->count++] = stage;
    }
    chain->is_greedy = bounds->scale <= 0 && !isinf(bounds->reach);
    bounds->reach = fmaxf(bounds->reach, UNREACHABLE * bounds->scale);
}

static void adjust(Sampler *sampler, const Sampling *sampling, const Chain *chain, Past past) {
    for (int i = 0; i < sampling->bias_count; i++)
        sampler->adjusted[sampling->biases[i].token] += sampling->biases[i].bias;
    for (int i = 0; i < chain->rescoring; i++)
        chain->stages[i]->rescore(sampling, past, sampler->adjusted, sampler->seen);
}

static int32_t best_token(const float *logits, int count, const uint64_t *allowed) {
    int32_t best = DRAW_NONE_ALLOWED;
    float best_logit = -INFINITY;
    for (int32_t first = 0; first < count; first += 64) {
        const uint64_t bits = worth_scanning(logits, count, allowed, first, best_logit);
        for (int32_t token = first, end = bits ? MIN(first + 64, count) : 0; token < end; token++)
            if (__builtin_expect(logits[token] > best_logit, 0) && bits >> (token - first) & 1) {
                best = token;
                best_logit = logits[token];
            }
    }
    return best;
}

void candidates_keep_best(CandidateSet *set, int limit, float share) {
    Candidate *heap = set->items;
    double total = 0, held = 0;
    for (int i = 0; i < set->count; i++)
        total += expf(log_odds(set, heap[i].score));
    int left = set->count;
    ASSUME(left > 0);
    make_heap(heap, left, false);
    do {
        const Candidate next = heap[0];
        heap[0] = heap[--left];
        sift_down(heap, left, 0, false);
        heap[left] = next;
        held += expf(log_odds(set, next.score));
    } while (left > 0 && set->count - left < limit && held < share * total);
    set->items += left;
    set->count -= left;
}

static void rescore_set(Sampler *sampler, const SamplerStage *stage, const Sampling *sampling, Past past,
                        CandidateSet *set) {
    for (int i = 0; i < set->count; i++)
        sampler->adjusted[set->items[i].token] = set->items[i].score / set->scale;
    stage->rescore(sampling, past, sampler->adjusted, sampler->seen);
    set->scale = 1;
    for (int i = 0; i < set->count; i++) {
        set->items[i].score = sampler->adjusted[set->items[i].token];
        if (i == 0 || ranks_before(set->items[i], set->best))
            set->best = set->items[i];
    }
}

static int32_t draw_with_noise(const CandidateSet *set, uint64_t seed, int position) {
    int32_t chosen = set->best.token;
    double best_score = -INFINITY;
    for (const Candidate *item = set->items; item < set->items + set->count; item++) {
        const double score = log_odds(set, item->score) + gumbel_noise(seed, position, item->token);
        if (score > best_score) {
            best_score = score;
            chosen = item->token;
        }
    }
    return chosen;
}

// DRAW_UNSETTLED if the tokens that the set lacks could matter.
static int32_t run_chain(Sampler *sampler, const Sampling *sampling, const Chain *chain, CandidateSet set, Past past) {
    for (int i = chain->rescoring; i < chain->count && set.scale > 0; i++) {
        const SamplerStage *stage = chain->stages[i];
        if (stage->needs != NEEDS_BEST && set.rest > -INFINITY)
            return DRAW_UNSETTLED;
        if (stage->filter)
            stage->filter(sampling, past, &set);
        else
            rescore_set(sampler, stage, sampling, past, &set);
    }
    if (set.rest > -INFINITY)
        return DRAW_UNSETTLED;
    return set.scale > 0 ? draw_with_noise(&set, sampling->seed, past.length) : set.best.token;
}

int32_t sampler_draw(Sampler *sampler, const Sampling *sampling, const float *logits, int count, Past past,
                     const uint64_t *allowed) {
    Chain chain;
    make_chain(sampling, &chain);
    if (sampling->bias_count || chain.rescoring) {
        logits = memcpy(sampler->adjusted, logits, sizeof *logits * count);
        adjust(sampler, sampling, &chain, past);
    }
    const int32_t best = best_token(logits, count, allowed);
    if (best == DRAW_NONE_ALLOWED || chain.is_greedy)
        return best;
    const int limit = chain.bounds.limit;
    const int kept = collect_best(logits, count, allowed, fmaxf(logits[best] - chain.bounds.reach, -FLT_MAX),
                                  limit ? MIN(limit, count) : count, sampler->candidates);
    const CandidateSet set = {sampler->candidates, kept, {logits[best], best}, .scale = 1, .rest = -INFINITY};
    return run_chain(sampler, sampling, &chain, set, past);
}

static bool only_lowers(const Sampling *sampling, const Chain *chain) {
    for (int i = 0; i < sampling->bias_count; i++)
        if (sampling->biases[i].bias > 0)
            return false;
    for (int i = 0; i < chain->rescoring; i++)
        if (!chain->stages[i]->only_lowers(sampling))
            return false;
    return true;
}

// Candidates arrive in order but for the few that were rescored, which is the best case for an insertion.
static void insert_by_rank(Candidate *sorted, int count, Candidate candidate) {
    for (; count && ranks_before(candidate, sorted[count - 1]); count--)
        sorted[count] = sorted[count - 1];
    sorted[count] = candidate;
}

// If the settings only lower logits, no token that was left out can end above the last that was selected. Those that do
// end above it are therefore the true best, and settle the draw if the stages would stop among them.
int32_t sampler_draw_from_best(Sampler *sampler, const Sampling *sampling, const TopLogits *top, int count, Past past,
                               const uint64_t *allowed) {
    Chain chain;
    make_chain(sampling, &chain);
    if (top->count < 1 || !only_lowers(sampling, &chain))
        return DRAW_UNSETTLED;
    for (int i = 0; i < top->count; i++)
        sampler->adjusted[top->best[i].token] = top->best[i].score;
    adjust(sampler, sampling, &chain, past);
    const float rest = top->count < count ? top->best[top->count - 1].score : -INFINITY;
    Candidate *sure = sampler->candidates;
    int kept = 0;
    for (int i = 0; i < top->count; i++) {
        const int32_t token = top->best[i].token;
        if (sampler->adjusted[token] > rest && (!allowed || allowed[token / 64] >> token % 64 & 1))
            insert_by_rank(sure, kept++, (Candidate){sampler->adjusted[token], token});
    }
    if (!kept)
        return DRAW_UNSETTLED;
    if (chain.is_greedy)
        return sure[0].token;
    const int limit = chain.bounds.limit;
    const bool is_whole = sure[0].score - rest > chain.bounds.reach || (limit && limit <= kept);
    const CandidateSet set = {sure, limit ? MIN(limit, kept) : kept, sure[0], .scale = 1,
                              .rest = is_whole ? -INFINITY : rest};
    return run_chain(sampler, sampling, &chain, set, past);
}
