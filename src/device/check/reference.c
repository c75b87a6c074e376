#include "device/check/reference.h"

#include <math.h>
#include <stdlib.h>

#include "base/half.h"
#include "base/sizes.h"

static const double TIE_MARGIN = 2e-6; // of a block's largest entry: some 30 roundings of a float

static double dot(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

double reference_silu(double x) {
    return x * sigmoid(x);
}

double reference_activation(Activation activation, double x) {
    switch (activation) {
    case ACTIVATION_SILU:
        return reference_silu(x);
    case ACTIVATION_GELU_TANH:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case ACTIVATION_GELU_ERF:
        return x * (1 + erf(x / sqrt(2))) / 2;
    default:
        return x;
    }
}

void reference_centre(double *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += values[i];
    for (int i = 0; i < count; i++)
        values[i] -= sum / count;
}

void reference_norm(const double *in, const float *weights, int count, double epsilon, double *out) {
    const double root = sqrt(dot(in, in, count) / count + epsilon);
    for (int i = 0; i < count; i++)
        out[i] = in[i] * weights[i] / root;
}

static void place_head(const ReferenceAttention *op, const float *head, const float *norm, int position, double *out) {
    const AttentionConfig *config = op->config;
    for (int i = 0; i < config->head_dim; i++)
        out[i] = head[i];
    if (norm)
        reference_norm(out, norm, config->head_dim, op->epsilon, out);
    for (int i = 0, pairs = op->rope->rotary_dim / 2; i < pairs; i++) {
        const double angle = (double)position * op->rope->frequencies[i], a = out[i], b = out[pairs + i];
        out[i] = (a * cos(angle) - b * sin(angle)) * op->rope->amplitude;
        out[pairs + i] = (b * cos(angle) + a * sin(angle)) * op->rope->amplitude;
    }
}

// Each 32 entries become whole steps of 1/127 of their largest, and the step becomes an f16. True if any of those
// roundings was close.
static bool round_to_q8_0(double *head, int count) {
    bool close = false;
    for (int first = 0; first < count; first += 32) {
        const int end = MIN(first + 32, count);
        double step = 0;
        for (int i = first; i < end; i++)
            step = fmax(step, fabs(head[i]) / 127);
        close |= float_to_f16((float)(step * (1 - TIE_MARGIN))) != float_to_f16((float)(step * (1 + TIE_MARGIN)));
        for (int i = first; i < end && step > 0; i++) {
            const double code = rint(head[i] / step);
            close |= fabs(head[i] / step - code) > 0.5 - 127 * TIE_MARGIN;
            head[i] = code * f16_to_float(float_to_f16((float)step));
        }
    }
    return close;
}

typedef struct {
    double key[MAX_HEAD_DIM], value[MAX_HEAD_DIM];
} Cached;

// Gives a row's key and value as the pages hold them. True if either lies near a tie.
static bool cache_row(const ReferenceAttention *op, int kv_head, int row, Cached *out) {
    const AttentionConfig *config = op->config;
    const int dim = config->head_dim, at = (row * config->kv_heads + kv_head) * dim;
    place_head(op, op->key + at, op->key_norm, row, out->key);
    for (int i = 0; i < dim; i++)
        out->value[i] = op->value[at + i];
    const bool key_close = config->key_type == KV_Q8_0 && round_to_q8_0(out->key, dim);
    const bool value_close = config->value_type == KV_Q8_0 && round_to_q8_0(out->value, dim);
    return key_close || value_close;
}

bool reference_near_tie(const ReferenceAttention *op, int kv_head, int row) {
    Cached unused = {0};
    return cache_row(op, kv_head, row, &unused);
}

// `cache` is that of the head's KV head.
static void attend(const ReferenceAttention *op, const Cached *cache, int head, int row, double *out) {
    const AttentionConfig *config = op->config;
    const int dim = config->head_dim;
    const float *projected = op->query + (row * config->heads + head) * dim * (config->gated ? 2 : 1);
    double query[MAX_HEAD_DIM] = {0}, sums[MAX_HEAD_DIM] = {0}, total = 0;
    place_head(op, projected, op->query_norm, row, query);
    const double scale =
        op->scale * (1 + op->rope->query_scale_beta * log(1 + floor((double)row / op->rope->query_scale_context)));
    for (int seen = 0; seen < (op->visibility.sees_span ? op->rows : row + 1); seen++) {
        if (op->visibility.window && abs(seen - row) >= op->visibility.window)
            continue;
        const double weight = exp(dot(query, cache[seen].key, dim) * scale);
        total += weight;
        for (int i = 0; i < dim; i++)
            sums[i] += weight * cache[seen].value[i];
    }
    for (int i = 0; i < dim; i++)
        out[i] = sums[i] / total * (config->gated ? sigmoid(projected[dim + i]) : 1);
}

bool reference_attention(const ReferenceAttention *op, double *out) {
    const AttentionConfig *config = op->config;
    const int dim = config->head_dim, group = config->heads / config->kv_heads;
    Cached *cache = calloc((size_t)op->rows, sizeof *cache);
    if (!cache)
        return false;
    for (int kv_head = 0; kv_head < config->kv_heads; kv_head++) {
        for (int row = 0; row < op->rows; row++)
            cache_row(op, kv_head, row, &cache[row]);
        for (int row = op->first_query; row < op->rows; row++)
            for (int head = kv_head * group; head < (kv_head + 1) * group; head++)
                attend(op, cache, head, row, out + (row * config->heads + head) * dim);
    }
    free(cache);
    return true;
}

static void convolve(const ReferenceGdn *op, int row, int channel, int count, double *out) {
    const int taps = op->config->conv_taps, channels = gdn_channels(op->config);
    for (int i = 0; i < count; i++) {
        double sum = 0;
        for (int tap = 0; tap < taps; tap++) {
            const int source = row - (taps - 1) + tap;
            if (source >= 0)
                sum += (double)op->qkv[source * channels + channel + i] * op->conv[tap * channels + channel + i];
        }
        out[i] = reference_silu(sum);
    }
}

static void scale_to_length(double *vector, int count, double length) {
    const double root = sqrt(dot(vector, vector, count) + 1e-6);
    for (int i = 0; i < count; i++)
        vector[i] *= length / root;
}

// `state` is [value_dim, key_dim].
static void advance_head(const ReferenceGdn *op, int head, int row, double *state, double *out) {
    const GdnConfig *config = op->config;
    const int key_dim = config->key_dim, value_dim = config->value_dim, at = row * config->value_heads + head;
    const int key_head =
        config->tiled_heads ? head % config->key_heads : head / (config->value_heads / config->key_heads);
    double query[MAX_HEAD_DIM] = {0}, key[MAX_HEAD_DIM] = {0}, value[MAX_HEAD_DIM] = {0};
    convolve(op, row, key_head * key_dim, key_dim, query);
    convolve(op, row, (config->key_heads + key_head) * key_dim, key_dim, key);
    convolve(op, row, 2 * config->key_heads * key_dim + head * value_dim, value_dim, value);
    scale_to_length(query, key_dim, 1 / sqrt(key_dim));
    scale_to_length(key, key_dim, 1);
    const double decay = exp(op->decay_rate[head] * log1p(exp((double)op->alpha[at] + op->dt_bias[head])));

    for (int v = 0; v < value_dim; v++, state += key_dim) {
        const double delta = sigmoid(op->beta[at]) * (value[v] - decay * dot(state, key, key_dim));
        for (int k = 0; k < key_dim; k++)
            state[k] = decay * state[k] + key[k] * delta;
        out[v] = dot(state, query, key_dim);
    }
    reference_norm(out, op->norm, value_dim, op->epsilon, out);
    for (int v = 0; v < value_dim; v++)
        out[v] *= reference_silu(op->gate[at * value_dim + v]);
}

bool reference_gdn(const ReferenceGdn *op, double *out) {
    const GdnConfig *config = op->config;
    for (int head = 0; head < config->value_heads; head++) {
        double *state = calloc((size_t)config->value_dim * config->key_dim, sizeof *state);
        if (!state)
            return false;
        for (int row = 0; row < op->rows; row++)
            advance_head(op, head, row, state, out + (row * config->value_heads + head) * config->value_dim);
        free(state);
    }
    return true;
}

void reference_top_k(const float *logits, int count, int wanted, TopLogits *out) {
    *out = (TopLogits){0};
    double total = 0;
    for (int token = 0; token < count; token++) {
        if (!isfinite(logits[token]))
            return;
        total += exp((double)logits[token]);
    }
    out->log_total = (float)log(total);
    for (Candidate last = {INFINITY, -1}; out->count < MIN(wanted, count); out->best[out->count++] = last) {
        Candidate next = {-INFINITY, -1};
        for (int token = 0; token < count; token++) {
            const float score = logits[token];
            if (score > next.score && (score < last.score || (score == last.score && token > last.token)))
                next = (Candidate){score, token};
        }
        last = next;
    }
}
