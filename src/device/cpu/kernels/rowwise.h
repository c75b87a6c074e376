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

static void finish_panel(Epilogue epilogue, const float *products, const float *extra, int rows, int columns,
                         float *out, size_t out_stride) {
    for (int row = 0; row < rows; row++, out += out_stride)
        for (int i = 0; i < columns; i += LANES) {
            Floats value = load(products + row * PANEL_ROWS + i);
            if (epilogue == EPILOGUE_SWIGLU)
                value = silu(value) * load(extra + row * PANEL_ROWS + i);
            else if (epilogue == EPILOGUE_ADD)
                value += load_up_to(out + i, columns - i);
            else if (extra)
                value += load_up_to(extra + i, columns - i);
            store_up_to(out + i, value, columns - i);
        }
}

static void scatter_panel(const float *products, const ExpertRoute *routes, int rows, float *out, size_t out_stride) {
    for (int row = 0; row < rows; row++)
        UNROLLED (v, PANEL_VECTORS) {
            float *at = out + routes[row].row * out_stride + v * LANES;
            store(at, multiply_add(load(products + row * PANEL_ROWS + v * LANES), splat(routes[row].weight), load(at)));
        }
}
