#include "engine/sampling/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

// The noise lies between -3.7 and 37.5, so a token this far behind the best, after temperature, can never be drawn.
static const float UNREACHABLE = 42;

struct Sampler {
    float *adjusted; // logits after biases and penalties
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

// Ties go to the lower id.
static bool ranks_before(Candidate a, Candidate b) {
    return a.score > b.score || (a.score == b.score && a.token < b.token);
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

// A bit for each of the 64 tokens from `first`. Scans pass over a word with none, which most of a grammar's masks are
// made of, and otherwise look at a token's bit only when its logit would count.
static uint64_t allowed_from(const uint64_t *allowed, int32_t first) {
    return allowed ? allowed[first / 64] : UINT64_MAX;
}

// The best `limit` allowed tokens whose logits reach `lowest`, in no order. Returns how many there are.
static int collect_best(const float *logits, int count, const uint64_t *allowed, float lowest, int limit,
                        Candidate *out) {
    int kept = 0;
    for (int32_t first = 0; first < count; first += 64) {
        const uint64_t bits = allowed_from(allowed, first);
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

static int window_start(const Sampling *sampling, Past past) {
    return sampling->repetition_window < 0 ? 0 : MAX(0, past.length - sampling->repetition_window);
}

static void penalise_repeats(const Sampling *sampling, Past past, bool *seen, float *logits) {
    const float penalty = sampling->repetition_penalty;
    const int first = window_start(sampling, past);
    for (int i = first; i < past.length; i++) {
        const int32_t token = past.tokens[i];
        if (!seen[token])
            logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
        seen[token] = true;
    }
    for (int i = first; i < past.length; i++)
        seen[past.tokens[i]] = false;
}

static void penalise_counts(const Sampling *sampling, Past past, bool *seen, float *logits) {
    const int first = sampling->penalises_window ? window_start(sampling, past) : past.prompt_length;
    for (int i = first; i < past.length; i++) {
        const int32_t token = past.tokens[i];
        logits[token] -= sampling->frequency_penalty + (seen[token] ? 0 : sampling->presence_penalty);
        seen[token] = true;
    }
    for (int i = first; i < past.length; i++)
        seen[past.tokens[i]] = false;
}

static bool penalises_repeats(const Sampling *sampling) {
    return sampling->repetition_penalty != 1 && sampling->repetition_penalty != 0;
}

static bool penalises_counts(const Sampling *sampling) {
    return sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;
}

static void penalise(Sampler *sampler, const Sampling *sampling, Past past) {
    if (penalises_repeats(sampling))
        penalise_repeats(sampling, past, sampler->seen, sampler->adjusted);
    if (penalises_counts(sampling))
        penalise_counts(sampling, past, sampler->seen, sampler->adjusted);
}

static bool has_effect(const Sampling *sampling, SamplerStage stage) {
    switch (stage) {
    case STAGE_PENALTIES:
        return penalises_repeats(sampling) || penalises_counts(sampling);
    case STAGE_TOP_K:
        return sampling->top_k > 0;
    case STAGE_TOP_P:
        return sampling->top_p < 1;
    case STAGE_MIN_P:
        return sampling->min_p > 0;
    default:
        return sampling->temperature != 1;
    }
}

// The stages that have an effect, and what may be done to a whole row before they run.
typedef struct {
    bool penalises_first; // which is then not among the stages
    SamplerStage stages[MAX_STAGES];
    int count;
    bool is_greedy; // no stage can change which token is taken
    int limit;      // only so many of the best tokens matter, or 0
    float reach;    // and only those within this of the best
} Chain;

static Chain make_chain(const Sampling *sampling) {
    const SamplerOrder *order = sampler_order_in_force(&sampling->order);
    Chain chain = {0};
    float scale = 1;
    bool weighs_tail = false; // a stage so far depends on tokens that a later top_k removes
    for (int i = 0; i < order->count && scale > 0; i++) {
        const SamplerStage stage = order->stages[i];
        if (!has_effect(sampling, stage))
            continue;
        if (stage == STAGE_PENALTIES && !chain.count && !chain.penalises_first) {
            chain.penalises_first = true;
            continue;
        }
        chain.stages[chain.count++] = stage;
        if (stage == STAGE_TEMPERATURE) {
            scale *= sampling->temperature;
        } else if (stage == STAGE_TOP_K && !weighs_tail) {
            chain.limit = sampling->top_k;
        } else if (stage == STAGE_TOP_P || stage == STAGE_PENALTIES) {
            // Penalties can put any token first.
            chain.reach = fmaxf(chain.reach, stage == STAGE_TOP_P ? UNREACHABLE * scale : INFINITY);
            weighs_tail = true;
        }
    }
    chain.is_greedy = scale <= 0 && !isinf(chain.reach);
    chain.reach = fmaxf(chain.reach, UNREACHABLE * scale);
    return chain;
}

static void adjust(Sampler *sampler, const Sampling *sampling, const Chain *chain, Past past) {
    for (int i = 0; i < sampling->bias_count; i++)
        sampler->adjusted[sampling->biases[i].token] += sampling->biases[i].bias;
    if (chain->penalises_first)
        penalise(sampler, sampling, past);
}

static int32_t best_token(const float *logits, int count, const uint64_t *allowed) {
    int32_t best = DRAW_NONE_ALLOWED;
    float best_logit = -INFINITY;
    for (int32_t first = 0; first < count; first += 64) {
        const uint64_t bits = allowed_from(allowed, first);
        for (int32_t token = first, end = bits ? MIN(first + 64, count) : 0; token < end; token++)
            if (__builtin_expect(logits[token] > best_logit, 0) && bits >> (token - first) & 1) {
                best = token;
                best_logit = logits[token];
            }
    }
    return best;
}

// The tokens that the stages so far have left, in no order.
typedef struct {
    Candidate *items;
    int count;
    Candidate best;
    float scale; // the temperature so far, which their scores have yet to be divided by
    float rest;  // other tokens may be left too, with scores up to this; -INFINITY if there are none
} Pool;

static float log_odds(const Pool *pool, float score) {
    return (score - pool->best.score) / pool->scale;
}

// Keeps the fewest best tokens that hold `share` of the probability, and at most `limit`.
static void keep_best(Pool *pool, int limit, float share) {
    Candidate *heap = pool->items;
    double total = 0, held = 0;
    for (int i = 0; i < pool->count; i++)
        total += expf(log_odds(pool, heap[i].score));
    int left = pool->count;
    ASSUME(left > 0);
    make_heap(heap, left, false);
    do {
        const Candidate next = heap[0];
        heap[0] = heap[--left];
        sift_down(heap, left, 0, false);
        heap[left] = next;
        held += expf(log_odds(pool, next.score));
    } while (left > 0 && pool->count - left < limit && held < share * total);
    pool->items += left;
    pool->count -= left;
}

static void keep_likely(Pool *pool, float min_p) {
    const float lowest = logf(min_p);
    int kept = 0;
    for (int i = 0; i < pool->count; i++)
        if (!(log_odds(pool, pool->items[i].score) < lowest))
            pool->items[kept++] = pool->items[i];
    pool->count = kept;
    if (log_odds(pool, pool->rest) < lowest)
        pool->rest = -INFINITY;
}

static void penalise_pool(Sampler *sampler, const Sampling *sampling, Past past, Pool *pool) {
    for (int i = 0; i < pool->count; i++)
        sampler->adjusted[pool->items[i].token] = pool->items[i].score / pool->scale;
    penalise(sampler, sampling, past);
    pool->scale = 1;
    for (int i = 0; i < pool->count; i++) {
        pool->items[i].score = sampler->adjusted[pool->items[i].token];
        if (i == 0 || ranks_before(pool->items[i], pool->best))
            pool->best = pool->items[i];
    }
}

static int32_t draw_with_noise(const Pool *pool, uint64_t seed, int position) {
    int32_t chosen = pool->best.token;
    double best_score = -INFINITY;
    for (const Candidate *item = pool->items; item < pool->items + pool->count; item++) {
        const double score = log_odds(pool, item->score) + gumbel_noise(seed, position, item->token);
        if (score > best_score) {
            best_score = score;
            chosen = item->token;
        }
    }
    return chosen;
}

// DRAW_UNSETTLED if the tokens that the pool lacks could matter.
static int32_t run_chain(Sampler *sampler, const Sampling *sampling, const Chain *chain, Pool pool, Past past) {
    for (int i = 0; i < chain->count && pool.scale > 0; i++) {
        const SamplerStage stage = chain->stages[i];
        if (stage == STAGE_TEMPERATURE) {
            pool.scale *= sampling->temperature;
        } else if (stage == STAGE_MIN_P) {
            keep_likely(&pool, sampling->min_p);
        } else if (stage == STAGE_TOP_K) {
            pool.rest = sampling->top_k <= pool.count ? -INFINITY : pool.rest;
            if (sampling->top_k < pool.count)
                keep_best(&pool, sampling->top_k, INFINITY);
        } else if (pool.rest > -INFINITY) {
            return DRAW_UNSETTLED;
        } else if (stage == STAGE_TOP_P) {
            keep_best(&pool, pool.count, sampling->top_p);
        } else {
            penalise_pool(sampler, sampling, past, &pool);
        }
    }
    if (pool.rest > -INFINITY)
        return DRAW_UNSETTLED;
    return pool.scale > 0 ? draw_with_noise(&pool, sampling->seed, past.length) : pool.best.token;
}

int32_t sampler_draw(Sampler *sampler, const Sampling *sampling, const float *logits, int count, Past past,
                     const uint64_t *allowed) {
    const Chain chain = make_chain(sampling);
    if (sampling->bias_count || chain.penalises_first) {
        logits = memcpy(sampler->adjusted, logits, sizeof *logits * count);
        adjust(sampler, sampling, &chain, past);
    }
    const int32_t best = best_token(logits, count, allowed);
    if (best == DRAW_NONE_ALLOWED || chain.is_greedy)
        return best;
    const int kept = collect_best(logits, count, allowed, fmaxf(logits[best] - chain.reach, -FLT_MAX),
                                  chain.limit ? MIN(chain.limit, count) : count, sampler->candidates);
    const Pool pool = {sampler->candidates, kept, {logits[best], best}, .scale = 1, .rest = -INFINITY};
    return run_chain(sampler, sampling, &chain, pool, past);
}

static bool only_lowers(const Sampling *sampling) {
    for (int i = 0; i < sampling->bias_count; i++)
        if (sampling->biases[i].bias > 0)
            return false;
    return sampling->presence_penalty >= 0 && sampling->frequency_penalty >= 0 &&
           (!penalises_repeats(sampling) || sampling->repetition_penalty > 1);
}

static int compare_ranks(const void *a, const void *b) {
    return ranks_before(*(const Candidate *)a, *(const Candidate *)b) ? -1 : 1;
}

// If the settings only lower logits, no token that was left out can end above the last that was selected. Those that do
// end above it are therefore the true best, and settle the draw if the stages would stop among them.
int32_t sampler_draw_from_best(Sampler *sampler, const Sampling *sampling, const TopLogits *top, int count, Past past,
                               const uint64_t *allowed) {
    if (!only_lowers(sampling))
        return DRAW_UNSETTLED;
    const Chain chain = make_chain(sampling);
    for (int i = 0; i < top->count; i++)
        sampler->adjusted[top->best[i].token] = top->best[i].score;
    adjust(sampler, sampling, &chain, past);
    const float rest = top->count < count ? top->best[top->count - 1].score : -INFINITY;
    Candidate *sure = sampler->candidates;
    int kept = 0;
    for (int i = 0; i < top->count; i++) {
        const int32_t token = top->best[i].token;
        if (sampler->adjusted[token] > rest && (!allowed || allowed[token / 64] >> token % 64 & 1))
            sure[kept++] = (Candidate){sampler->adjusted[token], token};
    }
    if (!kept)
        return DRAW_UNSETTLED;
    qsort(sure, (size_t)kept, sizeof *sure, compare_ranks);
    if (chain.is_greedy)
        return sure[0].token;
    const bool is_whole = sure[0].score - rest > chain.reach || (chain.limit && chain.limit <= kept);
    const Pool pool = {sure, chain.limit ? MIN(chain.limit, kept) : kept, sure[0], .scale = 1,
                       .rest = is_whole ? -INFINITY : rest};
    return run_chain(sampler, sampling, &chain, pool, past);
}
