#include "engine/sampler.h"

#include <math.h>
#include <stdbool.h>

#include "base/sizes.h"

// The noise lies between -3.7 and 37.5, so a token this far behind the best, after temperature, can never be drawn.
static const float UNREACHABLE = 42;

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
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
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

// The best `limit` tokens whose logits reach `lowest`, in no order. Returns how many there are.
static int collect_best(const float *logits, int count, float lowest, int limit, Candidate *out) {
    int kept = 0;
    for (int32_t token = 0; token < count; token++) {
        if (logits[token] < lowest)
            continue;
        const Candidate candidate = {logits[token], token};
        if (kept < limit) {
            out[kept++] = candidate;
            if (kept == limit)
                make_heap(out, kept, true);
        } else if (ranks_before(candidate, out[0])) {
            out[0] = candidate;
            sift_down(out, kept, 0, true);
            lowest = out[0].logit;
        }
    }
    return kept;
}

// Moves the fewest best candidates that hold `top_p` of the probability to the end. Returns where they start.
static int move_nucleus_last(Candidate *candidates, int count, float best, const Sampling *sampling) {
    double total = 0, held = 0;
    for (int i = 0; i < count; i++)
        total += expf((candidates[i].logit - best) / sampling->temperature);
    make_heap(candidates, count, false);
    do {
        const Candidate next = candidates[0];
        candidates[0] = candidates[--count];
        sift_down(candidates, count, 0, false);
        candidates[count] = next;
        held += expf((next.logit - best) / sampling->temperature);
    } while (count > 0 && held < sampling->top_p * total);
    return count;
}

// -1 if a logit is not finite.
static int32_t best_token(const float *logits, int count) {
    int32_t best = 0;
    float best_logit = logits[0];
    bool finite = true;
    for (int32_t token = 0; token < count; token++) {
        finite &= fabsf(logits[token]) < INFINITY;
        if (__builtin_expect(logits[token] > best_logit, 0)) {
            best = token;
            best_logit = logits[token];
        }
    }
    return finite ? best : -1;
}

int32_t sample_token(const Sampling *sampling, const float *logits, int count, int position, Candidate *scratch) {
    int32_t chosen = best_token(logits, count);
    const float temperature = sampling->temperature;
    if (chosen < 0 || temperature <= 0)
        return chosen;

    const float best = logits[chosen];
    const int limit = sampling->top_k > 0 ? MIN(sampling->top_k, count) : count;
    const int kept = collect_best(logits, count, best - UNREACHABLE * temperature, limit, scratch);
    const int first = sampling->top_p < 1 ? move_nucleus_last(scratch, kept, best, sampling) : 0;
    const float lowest = sampling->min_p > 0 ? logf(sampling->min_p) : -INFINITY;

    double best_score = -INFINITY;
    for (int i = first; i < kept; i++) {
        const float scaled = (scratch[i].logit - best) / temperature;
        const double score =
            scaled < lowest ? -INFINITY : scaled + gumbel_noise(sampling->seed, position, scratch[i].token);
        if (score > best_score) {
            best_score = score;
            chosen = scratch[i].token;
        }
    }
    return chosen;
}
