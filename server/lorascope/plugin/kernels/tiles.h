// A matrix product is cut into tiles whose sums fit in AVX2's 16 registers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

using Index = std::int64_t;
typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));

constexpr Index LANES = 8;
constexpr Index PANEL = 2 * LANES;  // The columns of a tile.
constexpr int TILE_ROWS = 5;

struct PanelRow {
  Vector left, right;
};

inline Vector load(const float* values) { return *reinterpret_cast<const Vector*>(values); }
inline void store(float* values, Vector vector) { *reinterpret_cast<Vector*>(values) = vector; }

// Calls `work(height, first_row)` on the tallest tiles that fit. `height` is a constant.
template <int MOST, class Work>
inline void for_tiles(Index first, Index stop, Work work) {
  for (; first + MOST <= stop; first += MOST) work(std::integral_constant<int, MOST>(), first);
  if constexpr (MOST > 1) for_tiles<MOST - 1>(first, stop, work);
}

// y = start + x @ panel, for ROWS rows. The panel's rows come from `panel_row(k)`.
template <int ROWS, class Rows>
inline void multiply_tile(const float* x, Index x_stride, Index depth, Rows panel_row,
                          const float* start, Index start_stride, float* y, Index y_stride) {
  PanelRow sums[ROWS];
  for (int row = 0; row < ROWS; ++row) {
    sums[row] = {load(start + row * start_stride), load(start + row * start_stride + LANES)};
  }
#pragma GCC unroll 4
  for (Index k = 0; k < depth; ++k) {
    const PanelRow weights = panel_row(k);
    for (int row = 0; row < ROWS; ++row) {
      sums[row].left += x[row * x_stride + k] * weights.left;
      sums[row].right += x[row * x_stride + k] * weights.right;
    }
  }
  for (int row = 0; row < ROWS; ++row) {
    store(y + row * y_stride, sums[row].left);
    store(y + row * y_stride + LANES, sums[row].right);
  }
}
