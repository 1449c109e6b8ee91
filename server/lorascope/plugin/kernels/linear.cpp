#include "linear.h"

// An adapter's matrices are small, so it is the rows that should be read in order.
constexpr Index DELTA_ROWS = TILE_ROWS;

static Index highest_rank(const Run* runs, Index count) {
  Index rank = 0;
  for (Index n = 0; n < count; ++n) rank = greatest(rank, runs[n].rank);
  return rank;
}

Batch::Batch(Index rows, const Run* runs, Index run_count)
    : rows(rows),
      runs(runs),
      run_count(run_count),
      rank(count_of(highest_rank(runs, run_count), PANEL) * PANEL),
      low(rows, rank) {}

const Delta* Batch::delta_of(Index row, Index module) const {
  for (const Run* run = runs; run < runs + run_count; ++run) {
    if (run->first <= row && row < run->stop) return run->deltas[module];
  }
  return nullptr;
}

void Linear::shrink() const {
  if (batch.rank == 0) return;
  for (const Run* run = batch.runs; run < batch.runs + batch.run_count; ++run) {
    if (!run->deltas[module]) continue;
    const Matrix& a = run->deltas[module]->a;
#pragma omp for collapse(2) schedule(dynamic) nowait
    for (Index first = run->first; first < run->stop; first += DELTA_ROWS) {
      for (Index panel = 0; panel < a.panel_count(); ++panel) {
        Block block;
        block.first = first, block.rows = least(DELTA_ROWS, run->stop - first);
        block.column = panel * PANEL, block.columns = PANEL;
        multiply(x.from(first), block.rows, a[panel], {block.sums[0], PANEL});
        const Rows<Element> low = batch.low;
        for_sums(block, [=](Index row, Index column, float sum) { low[row][column] = sum; });
      }
    }
  }
#pragma omp barrier
}

void Linear::multiply_base(Block& block, const Matrix& base, const Element* bias) const {
  multiply(x.from(block.first), block.rows, base[block.column / PANEL], {block.sums[0], PANEL});
  if (bias) for_sums(block, [=](Index, Index column, float& sum) { sum += bias[column]; });
}

void Linear::add_deltas(Block& block) const {
  for (const Run* run = batch.runs; run < batch.runs + batch.run_count; ++run) {
    const Index first = greatest(run->first, block.first);
    const Index rows = least(run->stop, block.first + block.rows) - first;
    const Delta* delta = run->deltas[module];
    if (rows <= 0 || !delta) continue;
    const Rows<float> sums{block.sums[first - block.first], PANEL};
    for (const Slice* slice = delta->slices; slice < delta->slices + delta->slice_count; ++slice) {
      const Index panel = block.column / PANEL - slice->first_panel;
      if (panel < 0 || panel >= slice->b.panel_count()) continue;
      add_product(batch.low.from(first, slice->first_rank), rows, slice->b[panel], sums);
    }
    for (Index row = 0; delta->scale && row < rows; ++row) {
      for (Index n = 0; n < block.columns; ++n) sums[row][n] *= delta->scale[block.column + n];
    }
    for (Index row = 0; delta->shift && row < rows; ++row) {
      for (Index n = 0; n < block.columns; ++n) sums[row][n] += delta->shift[block.column + n];
    }
  }
}

// y = x @ base + bias
extern "C" void linear(const Element* x, Index rows, const Matrix* base, const Element* bias,
                       Element* y) {
  const Batch batch(rows, nullptr, 0);
  const Linear linear{batch, 0, {x, base->inputs}};
  const Rows<Element> out{y, base->outputs};
#pragma omp parallel
  linear.for_blocks(base->outputs, [&](Block& block) {
    linear.multiply_base(block, *base, bias);
    for_sums(block, [=](Index row, Index column, float sum) { out[row][column] = sum; });
  });
}

// For a `y` that already has the base's product.
extern "C" void add_deltas(const Element* x, Index rows, Index inputs, Element* y, Index outputs,
                           const Run* runs, Index run_count) {
  const Batch batch(rows, runs, run_count);
  const Linear linear{batch, 0, {x, inputs}};
  const auto change = [&, out = Rows<Element>{y, outputs}](Block& block) {
    for_sums(block, [=](Index row, Index column, float& sum) { sum = out[row][column]; });
    linear.add_deltas(block);
    for_sums(block, [=](Index row, Index column, float sum) { out[row][column] = sum; });
  };
#pragma omp parallel
  {
    linear.shrink();
    linear.for_blocks(outputs, change, DELTA_ROWS);
  }
}
