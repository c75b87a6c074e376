#include "device/top_logits.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"

// Logits are compared eight at a time, since nearly all lose to the worst that is kept.
typedef float Eight __attribute__((vector_size(32), aligned(4)));

static void consider(TopLogits *out, int wanted, float logit, int32_t token) {
    if (out->count == wanted && !(logit > out->best[wanted - 1].score))
        return;
    int at = out->count < wanted ? out->count++ : wanted - 1;
    for (; at > 0 && logit > out->best[at - 1].score; at--)
        out->best[at] = out->best[at - 1];
    out->best[at] = (Candidate){logit, token};
}

void top_logits_make(const float *logits, int count, int wanted, bool with_total, TopLogits *out) {
    ASSUME(wanted > 0 && wanted <= MAX_CANDIDATES);
    Eight poison = {0}; // x × 0 is NaN for what is not finite, and 0 otherwise
    int32_t token = 0;
    out->count = 0;
    for (; token + 8 <= count; token += 8) {
        const Eight values = *(const Eight *)(logits + token);
        const __typeof__(values > 0) wins = values > (out->count == wanted ? out->best[wanted - 1].score : -INFINITY);
        uint64_t any[4];
        memcpy(any, &wins, sizeof any);
        poison += values * 0;
        for (int i = 0; (any[0] | any[1] | any[2] | any[3]) && i < 8; i++)
            consider(out, wanted, values[i], token + i);
    }
    for (; token < count; token++) {
        poison[0] += logits[token] * 0;
        consider(out, wanted, logits[token], token);
    }
    for (int i = 0; i < 8; i++)
        if (poison[i] != 0)
            out->count = 0;

    double total = 0;
    for (token = 0; with_total && out->count && token < count; token++)
        total += expf(logits[token] - out->best[0].score);
    out->log_total = total > 0 ? (float)(out->best[0].score + log(total)) : 0;
}
