// y = scale * (y + (x @ a) @ b) + shift, where each run of rows has its own adapter.
#include <omp.h>

#include <memory>
#include <vector>

#include "tiles.h"

// deltas.py writes these three, as 64-bit words in this order.
struct Slice {
  Index first_rank, rank, first_output, outputs;
  const float* b;  // rank x outputs
};
struct Delta {
  const float *a, *scale, *shift;  // `a` is rank x inputs. Each may be null.
  Index rank, slice_count;
  Slice slices[];
};
struct Run {
  Index first, stop;
  const Delta* delta;
};

constexpr Index BLOCK_ROWS = 30;
constexpr int DOT_ROWS = 3, DOT_RANKS = 4;

template <int ROWS, int RANKS>
static void dot_tile(const float* x, const float* a, Index inputs, float* low, Index low_stride) {
  Vector sums[ROWS][RANKS] = {};
  Index k = 0;
  for (; k + LANES <= inputs; k += LANES) {
    for (int rank = 0; rank < RANKS; ++rank) {
      for (int row = 0; row < ROWS; ++row) {
        sums[row][rank] += load(x + row * inputs + k) * load(a + rank * inputs + k);
      }
    }
  }
#pragma GCC unroll 4
  for (int row = 0; row < ROWS; ++row) {
#pragma GCC unroll 4
    for (int rank = 0; rank < RANKS; ++rank) {
      const Vector v = sums[row][rank];
      low[row * low_stride + rank] =
          ((v[0] + v[4]) + (v[1] + v[5])) + ((v[2] + v[6]) + (v[3] + v[7]));
    }
  }
  for (; k < inputs; ++k) {
    for (int row = 0; row < ROWS; ++row) {
      for (int rank = 0; rank < RANKS; ++rank) {
        low[row * low_stride + rank] += x[row * inputs + k] * a[rank * inputs + k];
      }
    }
  }
}

// One layer's step. With fewer blocks than threads, each block is worked on in several parts.
struct Step {
  const float* x;
  float *low, *y;
  Index inputs, low_stride, width, parts;

  Index bound(Index size, Index unit, Index part) const {
    return std::min(size, ((size + unit - 1) / unit * part / parts) * unit);
  }

  void shrink(const Run& block, Index part) const {
    const Delta& delta = *block.delta;
    const Index first = bound(delta.rank, DOT_RANKS, part);
    const Index stop = bound(delta.rank, DOT_RANKS, part + 1);
    for_tiles<DOT_ROWS>(block.first, block.stop, [&](auto height, Index row) {
      for_tiles<DOT_RANKS>(first, stop, [&](auto ranks, Index rank) {
        dot_tile<decltype(height)::value, ranks>(x + row * inputs, delta.a + rank * inputs, inputs,
                                                 low + row * low_stride + rank, low_stride);
      });
    });
  }

  void expand(const Run& block, const Slice& slice, Index part) const {
    const Index first = bound(slice.outputs, PANEL, part);
    const Index stop = bound(slice.outputs, PANEL, part + 1);
    for_tiles<TILE_ROWS>(block.first, block.stop, [&](auto height, Index row) {
      const float* own_low = low + row * low_stride + slice.first_rank;
      float* own_y = y + row * width + slice.first_output;
      Index column = first;
      for (; column + PANEL <= stop; column += PANEL) {
        const auto panel_row = [b = slice.b + column, stride = slice.outputs](Index k) {
          return PanelRow{load(b + k * stride), load(b + k * stride + LANES)};
        };
        multiply_tile<height>(own_low, low_stride, slice.rank, panel_row, own_y + column, width,
                              own_y + column, width);
      }
      for (; column < stop; ++column) {
        for (Index n = 0; n < height; ++n) {
          for (Index k = 0; k < slice.rank; ++k) {
            own_y[n * width + column] +=
                own_low[n * low_stride + k] * slice.b[k * slice.outputs + column];
          }
        }
      }
    });
  }

  void scale_and_shift(const Run& block) const {
    const float *scale = block.delta->scale, *shift = block.delta->shift;
    for (float* row = y + block.first * width; row < y + block.stop * width; row += width) {
      for (Index n = 0; scale && n < width; ++n) row[n] *= scale[n];
      for (Index n = 0; shift && n < width; ++n) row[n] += shift[n];
    }
  }
};

extern "C" void add_deltas(const float* x, Index rows, Index inputs, float* y, Index width,
                           const Run* runs, Index run_count) {
  std::vector<Run> blocks;
  Index rank = 0;
  for (const Run* run = runs; run < runs + run_count; ++run) {
    rank = std::max(rank, run->delta->rank);
    for (Index first = run->first, stop = std::min(run->stop, rows); first < stop;
         first += BLOCK_ROWS) {
      blocks.push_back({first, std::min(first + BLOCK_ROWS, stop), run->delta});
    }
  }
  const Index count = blocks.size();
  if (count == 0) return;
  const std::unique_ptr<float[]> low(new float[rows * rank]);
  const Index parts = std::max<Index>(1, omp_get_max_threads() / count);
  const Step step{x, low.get(), y, inputs, rank, width, parts};
#pragma omp parallel
  {
#pragma omp for schedule(dynamic)
    for (Index task = 0; task < count * parts; ++task)
      step.shrink(blocks[task / parts], task % parts);
#pragma omp for schedule(dynamic)
    for (Index task = 0; task < count * parts; ++task) {
      const Run& block = blocks[task / parts];
      for (Index n = 0; n < block.delta->slice_count; ++n) {
        step.expand(block, block.delta->slices[n], task % parts);
      }
    }
#pragma omp for nowait
    for (Index n = 0; n < count; ++n) step.scale_and_shift(blocks[n]);
  }
}
