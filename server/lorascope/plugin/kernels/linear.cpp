// Float32 arithmetic on weights that stay in bfloat16. linear.py lays them out.
#include "tiles.h"

// A bfloat16 is the upper half of a float32. Each lane holds two: columns n and n + LANES.
typedef std::uint32_t Pairs __attribute__((vector_size(32), aligned(4), may_alias));

constexpr Index BLOCK_ROWS = 120;  // They stay in the cache while every panel passes by.
constexpr Index READ_AHEAD = 64;

extern "C" void linear(const float* x, Index rows, Index depth, const Pairs* weights,
                       const float* bias, float* y, Index width) {
  static constexpr float NO_BIAS[PANEL] = {};
#pragma omp parallel for collapse(2) schedule(dynamic, 4)
  for (Index first = 0; first < rows; first += BLOCK_ROWS) {
    for (Index column = 0; column < width; column += PANEL) {
      const Pairs* panel = weights + column / PANEL * depth;
      const auto panel_row = [panel](Index k) {
        __builtin_prefetch(panel + k + READ_AHEAD);
        return PanelRow{(Vector)(panel[k] << 16), (Vector)(panel[k] & 0xffff0000u)};
      };
      for_tiles<TILE_ROWS>(first, std::min(first + BLOCK_ROWS, rows), [&](auto height, Index row) {
        multiply_tile<height>(x + row * depth, depth, depth, panel_row,
                              bias ? bias + column : NO_BIAS, 0, y + row * width + column, width);
      });
    }
  }
}
