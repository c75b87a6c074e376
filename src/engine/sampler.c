#include "engine/sampler.h"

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

// Moves the fewest best candidates that hold `top_p` of the probability to the end. Returns where they start.
static int move_nucleus_last(Candidate *candidates, int count, float best, const Sampling *sampling) {
    double total = 0, held = 0;
    for (int i = 0; i < count; i++)
        total += expf((candidates[i].score - best) / sampling->temperature);
    make_heap(candidates, count, false);
    do {
        const Candidate next = candidates[0];
        candidates[0] = candidates[--count];
        sift_down(candidates, count, 0, false);
        candidates[count] = next;
        held += expf((next.score - best) / sampling->temperature);
    } while (count > 0 && held < sampling->top_p * total);
    ASSUME(count >= 0);
    return count;
}

static void penalise_repeats(const Sampling *sampling, Past past, bool *seen, float *logits) {
    const float penalty = sampling->repetition_penalty;
    const int first = sampling->repetition_window < 0 ? 0 : MAX(0, past.length - sampling->repetition_window);
    for (int i = first; i < past.length; i++) {
        const int32_t token = past.tokens[i];
        if (!seen[token])
            logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
        seen[token] = true;
    }
    for (int i = first; i < past.length; i++)
        seen[past.tokens[i]] = false;
}

static void penalise_reply(const Sampling *sampling, Past past, bool *seen, float *logits) {
    for (int i = past.prompt_length; i < past.length; i++) {
        const int32_t token = past.tokens[i];
        logits[token] -= sampling->frequency_penalty + (seen[token] ? 0 : sampling->presence_penalty);
        seen[token] = true;
    }
    for (int i = past.prompt_length; i < past.length; i++)
        seen[past.tokens[i]] = false;
}

static bool penalises_repeats(const Sampling *sampling) {
    return sampling->repetition_penalty != 1 && sampling->repetition_penalty != 0;
}

static bool penalises_reply(const Sampling *sampling) {
    return sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;
}

static void bias_and_penalise(Sampler *sampler, const Sampling *sampling, Past past) {
    for (int i = 0; i < sampling->bias_count; i++)
        sampler->adjusted[sampling->biases[i].token] += sampling->biases[i].bias;
    if (penalises_repeats(sampling))
        penalise_repeats(sampling, past, sampler->seen, sampler->adjusted);
    if (penalises_reply(sampling))
        penalise_reply(sampling, past, sampler->seen, sampler->adjusted);
}

static const float *adjust(Sampler *sampler, const Sampling *sampling, const float *logits, int count, Past past) {
    if (!sampling->bias_count && !penalises_repeats(sampling) && !penalises_reply(sampling))
        return logits;
    memcpy(sampler->adjusted, logits, sizeof *logits * count);
    bias_and_penalise(sampler, sampling, past);
    return sampler->adjusted;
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

// Among candidates that top_k has left, of which `best` ranks first.
static int32_t draw_among(const Sampling *sampling, Candidate *candidates, int count, Candidate best, int position) {
    ASSUME(count > 0);
    const int first = sampling->top_p < 1 ? move_nucleus_last(candidates, count, best.score, sampling) : 0;
    const float lowest = sampling->min_p > 0 ? logf(sampling->min_p) : -INFINITY;
    int32_t chosen = best.token;
    double best_score = -INFINITY;
    for (int i = first; i < count; i++) {
        const float scaled = (candidates[i].score - best.score) / sampling->temperature;
        const double score =
            scaled < lowest ? -INFINITY : scaled + gumbel_noise(sampling->seed, position, candidates[i].token);
        if (score > best_score) {
            best_score = score;
            chosen = candidates[i].token;
        }
    }
    return chosen;
}

int32_t sampler_draw(Sampler *sampler, const Sampling *sampling, const float *logits, int count, Past past,
                     const uint64_t *allowed) {
    logits = adjust(sampler, sampling, logits, count, past);
    const int32_t best = best_token(logits, count, allowed);
    if (best == DRAW_NONE_ALLOWED || sampling->temperature <= 0)
        return best;
    const int limit = sampling->top_k > 0 ? MIN(sampling->top_k, count) : count;
    const int kept = collect_best(logits, count, allowed, logits[best] - UNREACHABLE * sampling->temperature, limit,
                                  sampler->candidates);
    return draw_among(sampling, sampler->candidates, kept, (Candidate){logits[best], best}, past.length);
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
// end above it are therefore the true best, and settle the draw if the filters would stop among them.
int32_t sampler_draw_from_best(Sampler *sampler, const Sampling *sampling, const Selection *selection, int count,
                               Past past, const uint64_t *allowed) {
    if (!only_lowers(sampling))
        return DRAW_UNSETTLED;
    for (int i = 0; i < selection->count; i++)
        sampler->adjusted[selection->best[i].token] = selection->best[i].score;
    bias_and_penalise(sampler, sampling, past);
    const float rest = selection->count < count ? selection->best[selection->count - 1].score : -INFINITY;
    Candidate *sure = sampler->candidates;
    int kept = 0;
    for (int i = 0; i < selection->count; i++) {
        const int32_t token = selection->best[i].token;
        if (sampler->adjusted[token] > rest && (!allowed || allowed[token / 64] >> token % 64 & 1))
            sure[kept++] = (Candidate){sampler->adjusted[token], token};
    }
    if (!kept)
        return DRAW_UNSETTLED;
    qsort(sure, (size_t)kept, sizeof *sure, compare_ranks);
    if (sampling->temperature <= 0)
        return sure[0].token;
    const float gap = (sure[0].score - rest) / sampling->temperature;
    if (sampling->top_k > 0 && sampling->top_k <= kept)
        kept = sampling->top_k;
    else if (!(gap > UNREACHABLE || (sampling->top_p >= 1 && sampling->min_p > 0 && -gap < logf(sampling->min_p))))
        return DRAW_UNSETTLED;
    return draw_among(sampling, sure, kept, sure[0], past.length);
}
