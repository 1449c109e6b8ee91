#include "tiles.h"

constexpr Index READ_AHEAD = 32;  // In vectors. Decoding does little but wait for the weights.

static Vector lower(Words pairs) { return (Vector)(pairs << 16); }
static Vector upper(Words pairs) { return (Vector)(pairs & 0xffff0000u); }

static Vector add_dot(Vector sums, Words inputs, Words weights) {
#if !defined(BFLOAT16)
  return sums + (Vector)inputs * (Vector)weights;
#elif defined(__AVX512BF16__)
  return _mm512_dpbf16_ps(sums, (__m512bh)weights, (__m512bh)inputs);
#else
  return sums + lower(inputs) * lower(weights) + upper(inputs) * upper(weights);
#endif
}

template <int ROWS, bool IS_NARROW>
static void multiply_tile(Rows<const Element> x, Panel panel, Rows<float> y, bool adds) {
  Vector left[ROWS], right[ROWS];
#pragma GCC unroll 16
  for (int row = 0; row < ROWS; ++row) {
    left[row] = adds ? *(Vector*)y[row] : Vector{};
    right[row] = adds ? *(Vector*)(y[row] + LANES) : Vector{};
  }
  const Words* weights = (const Words*)panel.words;
  const Index depth = count_of(panel.inputs, PER_WORD);
  for (Index k = 0; k < depth; ++k, weights += IS_NARROW ? 1 : 2) {
    __builtin_prefetch(weights + READ_AHEAD);
    if (!IS_NARROW) __builtin_prefetch(weights + READ_AHEAD + 1);
    const Words first = IS_NARROW ? (Words)lower(weights[0]) : weights[0];
    const Words second = IS_NARROW ? (Words)upper(weights[0]) : weights[1];
#pragma GCC unroll 16
    for (int row = 0; row < ROWS; ++row) {
      const Words inputs = Words{} + ((const Word*)x[row])[k];
      left[row] = add_dot(left[row], inputs, first);
      right[row] = add_dot(right[row], inputs, second);
    }
  }
#pragma GCC unroll 16
  for (int row = 0; row < ROWS; ++row) {
    *(Vector*)y[row] = left[row];
    *(Vector*)(y[row] + LANES) = right[row];
  }
}

// In the tallest tiles that fit.
template <int MOST = TILE_ROWS>
static void multiply_tiles(Rows<const Element> x, Index rows, Panel panel, Rows<float> y,
                           bool adds) {
  for (; rows >= MOST; rows -= MOST, x = x.from(MOST), y = y.from(MOST)) {
    if (PER_WORD == 1 && panel.is_narrow) {
      multiply_tile<MOST, PER_WORD == 1>(x, panel, y, adds);
    } else {
      multiply_tile<MOST, false>(x, panel, y, adds);
    }
  }
  if constexpr (MOST > 1) multiply_tiles<MOST - 1>(x, rows, panel, y, adds);
}

void multiply(Rows<const Element> x, Index rows, Panel panel, Rows<float> y) {
  multiply_tiles(x, rows, panel, y, false);
}

void add_product(Rows<const Element> x, Index rows, Panel panel, Rows<float> y) {
  multiply_tiles(x, rows, panel, y, true);
}

extern "C" Index panel_columns() { return PANEL; }
