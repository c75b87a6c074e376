// Kernels that go along one row: norms, rotation, activations, and the epilogues of a matmul.
#pragma once

#include <math.h>

#include "device/cpu/kernels.h"
#include "device/cpu/kernels/vector.h"

static void normalize(const float *in, const float *weights, int count, float square_scale, float epsilon, float scale,
                      float *out) {
    Floats squares = {0};
    for (int i = 0; i < count; i += LANES) {
        const Floats x = load_up_to(in + i, count - i);
        squares = multiply_add(x, x, squares);
    }
    scale /= sqrtf(sum_lanes(squares) * square_scale + epsilon);
    for (int i = 0; i < count; i += LANES) {
        const Floats x = load_up_to(in + i, count - i) * scale;
        store_up_to(out + i, weights ? x * load_up_to(weights + i, count - i) : x, count - i);
    }
}

static void centre(const float *in, int count, float *out) {
    Floats sums = {0};
    for (int i = 0; i < count; i += LANES)
        sums += load_up_to(in + i, count - i);
    const float mean = sum_lanes(sums) / (float)count;
    for (int i = 0; i < count; i += LANES)
        store_up_to(out + i, load_up_to(in + i, count - i) - mean, count - i);
}

static void accumulate(const float *in, int count, float *out) {
    for (int i = 0; i < count; i += LANES)
        store_up_to(out + i, load_up_to(out + i, count - i) + load_up_to(in + i, count - i), count - i);
}

static void rotate(float *head, const float *rotation, int pairs) {
    for (int i = 0; i < pairs; i += LANES) {
        const int left = pairs - i;
        const Floats a = load_up_to(head + i, left), b = load_up_to(head + pairs + i, left);
        const Floats cosine = load_up_to(rotation + i, left), sine = load_up_to(rotation + pairs + i, left);
        store_up_to(head + i, multiply_add(a, cosine, -b * sine), left);
        store_up_to(head + pairs + i, multiply_add(b, cosine, a * sine), left);
    }
}

static void narrow_to_f16(const float *in, int count, uint16_t *out) {
    for (int i = 0; i < ROUND_UP(count, HEAD_ALIGNMENT); i += LANES)
        store_f16(out + i, i < count ? load_up_to(in + i, count - i) : (Floats){0});
}

static void sigmoid_gate(const float *in, float scale, const float *gate, int count, float *out) {
    for (int i = 0; i < count; i += LANES) {
        const Floats x = load_up_to(in + i, count - i) * scale;
        store_up_to(out + i, gate ? x * sigmoid(load_up_to(gate + i, count - i)) : x, count - i);
    }
}

static void silu_gate(const float *in, const float *gate, int count, float *out) {
    for (int i = 0; i < count; i += LANES)
        store_up_to(out + i, load_up_to(in + i, count - i) * silu(load_up_to(gate + i, count - i)), count - i);
}

static void convolve(const float *const *inputs, const float *weights, size_t weight_stride, int taps, int count,
                     float *out) {
    for (int i = 0; i < count; i += LANES) {
        Floats sum = {0};
        for (int tap = 0; tap < taps; tap++)
            sum = multiply_add(load_up_to(inputs[tap] + i, count - i),
                               load_up_to(weights + tap * weight_stride + i, count - i), sum);
        store_up_to(out + i, silu(sum), count - i);
    }
}

INLINE Floats activate(Activation activation, Floats x) {
    switch (activation) {
    case ACTIVATION_SILU:
        return silu(x);
    case ACTIVATION_GELU_TANH:
        return gelu_tanh(x);
    case ACTIVATION_GELU_ERF:
        return gelu_erf(x);
    default:
        return x;
    }
}

INLINE Floats biased_product(const PanelFinish *finish, int index, int row, int column) {
    const Floats product = load(finish->products[index] + row * PANEL_ROWS + column);
    const float *bias = finish->biases[index];
    return bias ? product + load_up_to(bias + column, finish->columns - column) : product;
}

INLINE void finish_rows(Activation activation, PanelFinish finish) {
    float *out = finish.destination.first;
    for (int row = 0; row < finish.rows; row++, out += finish.destination.stride)
        for (int i = 0; i < finish.columns; i += LANES) {
            Floats value = activate(activation, biased_product(&finish, 0, row, i));
            if (finish.epilogue == EPILOGUE_GATED)
                value *= biased_product(&finish, 1, row, i);
            else if (finish.epilogue == EPILOGUE_ADD)
                value += load_up_to(out + i, finish.columns - i);
            store_up_to(out + i, value, finish.columns - i);
        }
}

// Each activation has a loop of its own, which keeps its constants in registers.
static void finish_panel(const PanelFinish *finish) {
    UNROLLED (activation, ACTIVATION_COUNT) {
        if (finish->activation == (Activation)activation)
            finish_rows((Activation)activation, *finish);
    }
}

static void scatter_panel(const float *products, const ExpertRoute *routes, int rows, float *out, size_t out_stride) {
    for (int row = 0; row < rows; row++)
        UNROLLED (v, PANEL_VECTORS) {
            float *at = out + routes[row].row * out_stride + v * LANES;
            store(at, multiply_add(load(products + row * PANEL_ROWS + v * LANES), splat(routes[row].weight), load(at)));
        }
}
