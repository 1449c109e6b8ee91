// Activations in one pass over their input.
#include "activations.h"

#include "tiles.h"

constexpr Index WORTH_THREADS = 8192;

// 0.5 (1 + tanh z) is the sigmoid of 2 z.
extern "C" void tanh_gelu(const Element* inputs, Element* y, Index size) {
#pragma omp parallel for simd if (parallel : size > WORTH_THREADS)
  for (Index n = 0; n < size; ++n) {
    const float x = inputs[n];
    y[n] = times_sigmoid(x, 1.5957691216f * x * (1 + 0.044715f * x * x));
  }
}

// Each row of x is `width` gates, then `width` values.
extern "C" void silu_and_mul(const Element* x, Element* y, Index rows, Index width) {
#pragma omp parallel for if (rows * width > WORTH_THREADS)
  for (Index row = 0; row < rows; ++row) {
    const Element *gates = x + 2 * row * width, *values = gates + width;
#pragma omp simd
    for (Index n = 0; n < width; ++n) y[row * width + n] = swiglu(gates[n], values[n]);
  }
}
