// Activations in one pass over their input, with glibc's vector exponential.
#include "tiles.h"

#pragma omp declare simd notinbranch
extern "C" float expf(float) noexcept __attribute__((const));

constexpr Index WORTH_THREADS = 8192;

// Beyond this range the result no longer changes, and the exponential takes a slow path.
static inline float times_sigmoid(float value, float of) {
  return value / (1 + expf(-std::min(std::max(of, -80.0f), 80.0f)));
}

// 0.5 (1 + tanh z) is the sigmoid of 2 z.
extern "C" void tanh_gelu(const float* x, float* y, Index size) {
#pragma omp parallel for simd if (parallel : size > WORTH_THREADS)
  for (Index n = 0; n < size; ++n) {
    y[n] = times_sigmoid(x[n], 1.5957691216f * x[n] * (1 + 0.044715f * x[n] * x[n]));
  }
}

// Each row of x is `width` gates, then `width` values.
extern "C" void silu_and_mul(const float* x, float* y, Index rows, Index width) {
#pragma omp parallel for if (rows * width > WORTH_THREADS)
  for (Index row = 0; row < rows; ++row) {
    const float *gates = x + 2 * row * width, *values = gates + width;
#pragma omp simd
    for (Index n = 0; n < width; ++n)
      y[row * width + n] = times_sigmoid(gates[n] * values[n], gates[n]);
  }
}
