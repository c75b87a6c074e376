// Gated DeltaNet's recurrence, a row at a time:  S ← decay × S;  δ = β (v − Sᵀk);  S ← S + k δᵀ;  o = Sᵀq.
// The columns of S never meet, so a tile of them stays in the first-level cache for all rows, and one pass over it does
// a row's update, its output, and the next row's Sᵀk.
#pragma once

#include "device/cpu/kernels.h"
#include "device/cpu/kernels/prefetch.h"

enum { STATE_VECTORS = STATE_COLUMNS / LANES };

// `recalled` is Sᵀk: this row's on the way in, and the next row's on the way out.
INLINE void delta_rule_row(const DeltaRule *rule, int row, bool prefetches, Floats recalled[STATE_VECTORS]) {
    Floats(*state)[STATE_VECTORS] = (void *)rule->state;
    const int key_dim = rule->key_dim;
    const float *query = rule->queries + row * key_dim, *key = rule->keys + row * key_dim;
    const float *next_key = row + 1 < rule->rows ? key + key_dim : key;
    float *value = rule->values + row * rule->value_stride;
    const Floats decay = splat(rule->decays[row]);
    Floats delta[STATE_VECTORS], output[STATE_VECTORS];
    UNROLLED (v, STATE_VECTORS) {
        delta[v] = multiply_add(-decay, recalled[v], load(value + v * LANES)) * rule->betas[row];
        output[v] = recalled[v] = (Floats){0};
    }
    for (int i = 0; i < key_dim; i++) {
        const Floats k = splat(key[i]), q = splat(query[i]), next_k = splat(next_key[i]);
        if (prefetches)
            prefetch_next(rule->next_state + i * STATE_COLUMNS, sizeof state[i]);
        UNROLLED (v, STATE_VECTORS) {
            const Floats updated = multiply_add(k, delta[v], state[i][v] * decay);
            state[i][v] = updated;
            output[v] = multiply_add(updated, q, output[v]);
            recalled[v] = multiply_add(updated, next_k, recalled[v]);
        }
    }
    UNROLLED (v, STATE_VECTORS) {
        store(value + v * LANES, output[v]);
    }
}

static void delta_rule(const DeltaRule *rule) {
    const Floats(*state)[STATE_VECTORS] = (void *)rule->state;
    // The first Sᵀk is the same chain as a row makes for the next, so a row's bits do not depend on its place.
    Floats recalled[STATE_VECTORS] = {0};
    for (int i = 0; i < rule->key_dim; i++) {
        prefetch_stream(state[i], sizeof state[i]);
        UNROLLED (v, STATE_VECTORS) {
            recalled[v] = multiply_add(state[i][v], splat(rule->keys[i]), recalled[v]);
        }
    }
    delta_rule_row(rule, 0, true, recalled);
    for (int row = 1; row < rule->rows; row++)
        delta_rule_row(rule, row, false, recalled);
}
