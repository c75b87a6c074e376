// The constants of GELU's two forms, which every device's kernels share.
#pragma once

// The tanh form is x σ(x (LINEAR + CUBIC x²)), where LINEAR = 2 √(2/π) and CUBIC = 0.044715 LINEAR.
#define GELU_TANH_LINEAR 1.5957691216f
#define GELU_TANH_CUBIC 0.0713548163f

// The erf form is x Φ(x). By Abramowitz and Stegun's formula 7.1.26, the tail Φ(-|x|) is within 10⁻⁷ of
// t P(t) exp(-x² / 2), where t = 1 / (1 + SLOPE |x|) and P has these coefficients, from the highest power down.
#define NORMAL_TAIL_SLOPE 0.2316418883f
#define NORMAL_TAIL_SERIES {0.5307027145f, -0.7265760135f, 0.7107068705f, -0.142248368f, 0.127414796f}
