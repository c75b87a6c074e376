// Each op as its formula reads, in double precision, one row at a time.
#pragma once

#include "format/config.h"

// out = in × weights / sqrt(mean(in²) + epsilon).
void reference_norm(const double *in, const float *weights, int count, double epsilon, double *out);
double reference_silu(double x);

// One sequence. Arrays are as in AttentionOp, with a row for each position.
typedef struct {
    const AttentionConfig *config;
    const float *query, *key, *value;
    const float *query_norm, *key_norm; // or NULL
    double epsilon;
    int rows;
} ReferenceAttention;

// K and V in q8_0 are rounded as that format says. In f16 they are left exact.
void reference_attention(const ReferenceAttention *op, double *out);

// One sequence from a state of zeros. Arrays are as in GdnOp.
typedef struct {
    const GdnConfig *config;
    const float *qkv, *gate, *alpha, *beta, *conv, *decay_rate, *dt_bias, *norm;
    double epsilon;
    int rows;
} ReferenceGdn;

void reference_gdn(const ReferenceGdn *op, double *out);
