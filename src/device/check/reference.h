// Each op as its formula reads, in double precision, one row at a time. False means out of memory.
#pragma once

#include "device/shapes.h"
#include "device/top_logits.h"

// out = in × weights / sqrt(mean(in²) + epsilon).
void reference_norm(const double *in, const float *weights, int count, double epsilon, double *out);
// Subtracts their mean from the values.
void reference_centre(double *values, int count);
double reference_silu(double x);
double reference_activation(Activation activation, double x);

// One sequence. Arrays are as in AttentionOp, with a row for each position.
typedef struct {
    const AttentionConfig *config;
    const RopeTable *rope;
    double scale;
    const float *query, *key, *value;
    const float *query_norm, *key_norm; // or NULL
    double epsilon;
    int rows;
    Visibility visibility;
    int first_query; // rows before it have no output, and the rest are one span
} ReferenceAttention;

// K and V in q8_0 are rounded as that format says. In f16 they are left exact.
bool reference_attention(const ReferenceAttention *op, double *out);

// Whether a float's error could make q8_0 round this row's key or value the other way.
bool reference_near_tie(const ReferenceAttention *op, int kv_head, int row);

// One sequence from a state of zeros. Arrays are as in GdnOp.
typedef struct {
    const GdnConfig *config;
    const float *qkv, *gate, *alpha, *beta, *conv, *decay_rate, *dt_bias, *norm;
    double epsilon;
    int rows;
} ReferenceGdn;

bool reference_gdn(const ReferenceGdn *op, double *out);

// It always gives the log total.
void reference_top_k(const float *logits, int count, int wanted, TopLogits *out);
