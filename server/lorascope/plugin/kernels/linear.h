// y = scale * (x @ base + bias + (x @ a) @ b) + shift, where each run of rows has its own adapter.
#pragma once

#include "tiles.h"

// matrix.py and delta_kernel.py write these structures, as 64-bit words in this order.
struct Matrix {
  const Word* panels;
  Index inputs, outputs, is_narrow;

  Index panel_count() const { return count_of(outputs, PANEL); }
  Panel operator[](Index panel) const {
    const Index words = inputs / PER_WORD * (is_narrow ? LANES : PANEL);
    return {panels + panel * words, inputs, is_narrow != 0};
  }
};
struct Slice {
  Index first_rank, first_panel;
  Matrix b;
};
struct Delta {
  Matrix a;
  const float *scale, *shift, *input_scale, *gain;  // Each may be null.
  Index slice_count;
  Slice slices[];
};
struct Run {
  Index first, stop, rank;     // No delta has a higher rank.
  const Delta* const* deltas;  // By module. Null where the adapter leaves one alone.
};

constexpr Index BLOCK_ROWS = 120;  // They stay in the cache while every panel passes by.

// A step's rows and their adapters.
struct Batch {
  Index rows;
  const Run* runs;
  Index run_count, rank;
  Buffer<Element> low;  // x @ a

  Batch(Index rows, const Run* runs, Index run_count);
  const Delta* delta_of(Index row, Index module) const;
};

// The sums of some rows, for one panel's columns.
struct Block {
  Index first, rows, column, columns;
  alignas(64) float sums[BLOCK_ROWS][PANEL];
};

// One module's work in a step. Every thread of a team makes the same calls, and they share the
// work.
struct Linear {
  const Batch& batch;
  Index module;
  Rows<const Element> x;

  void shrink() const;
  void multiply_base(Block& block, const Matrix& base, const Element* bias) const;
  void add_deltas(Block& block) const;

  template <class Work>
  void for_blocks(Index outputs, Work work, Index rows = BLOCK_ROWS) const {
#pragma omp for collapse(2) schedule(guided)
    for (Index first = 0; first < batch.rows; first += rows) {
      for (Index column = 0; column < outputs; column += PANEL) {
        Block block;
        block.first = first, block.rows = least(rows, batch.rows - first);
        block.column = column, block.columns = least(PANEL, outputs - column);
        work(block);
      }
    }
  }
};

// Calls `work(row, column, sum)`, in the whole output's numbers.
template <class Work>
inline void for_sums(Block& block, Work work) {
  const Index first = block.first, rows = block.rows, column = block.column;
  const auto sweep = [&](Index columns) {
    for (Index row = 0; row < rows; ++row) {
#pragma omp simd
      for (Index n = 0; n < columns; ++n) work(first + row, column + n, block.sums[row][n]);
    }
  };
  block.columns == PANEL ? sweep(PANEL) : sweep(block.columns);  // The first has no loop left.
}
