// All layers of a Llama-like decoder in one call, with every adapter's changes.
#include "activations.h"
#include "attention.h"
#include "linear.h"

// decoder.py writes these structures, and lists a layer's modules in this order.
enum Module { ATTENTION_NORM, QKV, OUTPUT, MLP_NORM, GATE_UP, DOWN, MODULES };
struct Weights {
  const Matrix* matrix;   // Null for a norm.
  const Element* vector;  // A norm's weight, or a bias, which may be null.
};
struct Layer {
  Weights modules[MODULES];
  Cache cache;
};
struct Decoder {
  Index heads, kv_heads, head_size, layer_count;
  Layer layers[];
};

// Every thread of a team calls `run`, and they share the work.
struct Step {
  const Decoder& decoder;
  const Batch& batch;
  const Sequences& sequences;
  const Element* rotations;
  float epsilon, scale;
  Rows<float> residual;
  Rows<Element> normalized, qkv, attended, inner;

  const Weights& weights(Index module) const {
    return decoder.layers[module / MODULES].modules[module % MODULES];
  }

  void normalize(Index module) const {
    const Element* weight = weights(module).vector;
    const Index width = residual.stride;
#pragma omp for
    for (Index row = 0; row < batch.rows; ++row) {
      const Delta* delta = batch.delta_of(row, module);
      const float *x = residual[row], *gain = delta ? delta->gain : nullptr;
      Element* y = normalized[row];
      float squares = 0;
#pragma omp simd reduction(+ : squares)
      for (Index n = 0; n < width; ++n) squares += x[n] * x[n];
      const float factor = 1 / __builtin_sqrtf(squares / width + epsilon);
#pragma omp simd
      for (Index n = 0; n < width; ++n) y[n] = x[n] * factor * weight[n];
      for (Index n = 0; gain && n < width; ++n) y[n] = x[n] * factor * (weight[n] + gain[n]);
    }
  }

  Linear begin(Index module, Rows<Element> x) const {
    for (const Run* run = batch.runs; run < batch.runs + batch.run_count; ++run) {
      const Delta* delta = run->deltas[module];
      if (!delta || !delta->input_scale) continue;
#pragma omp for
      for (Index row = run->first; row < run->stop; ++row) {
        for (Index n = 0; n < x.stride; ++n) x[row][n] = x[row][n] * delta->input_scale[n];
      }
    }
    const Linear linear{batch, module, x};
    linear.shrink();
    return linear;
  }

  void fill(const Linear& linear, Block& block) const {
    const Weights& own = weights(linear.module);
    linear.multiply_base(block, *own.matrix, own.vector);
    linear.add_deltas(block);
  }

  template <class Work>
  void project(Index module, Rows<Element> x, Work work) const {
    const Linear linear = begin(module, x);
    linear.for_blocks(weights(module).matrix->outputs, [&](Block& block) {
      fill(linear, block);
      for_sums(block, work);
    });
  }

  void gate(Index module) const {
    const Linear linear = begin(module, normalized);
    linear.for_blocks(inner.stride, [&, y = inner](Block& gates) {
      Block values;
      values.first = gates.first, values.rows = gates.rows;
      values.column = gates.column + y.stride, values.columns = gates.columns;
      fill(linear, gates);
      fill(linear, values);
      for_sums(gates,
               [&, first = gates.first, left = gates.column](Index row, Index column, float gate) {
                 y[row][column] = swiglu(gate, values.sums[row - first][column - left]);
               });
    });
  }

  void attend(const Cache& cache) const {
    const Index heads = decoder.heads, kv_heads = decoder.kv_heads, size = decoder.head_size;
    const Rows<Element> keys = qkv.from(0, heads * size), values = keys.from(0, kv_heads * size);
    Attention{heads, kv_heads, size, scale,  true,      sequences,
              cache, qkv,      keys, values, rotations, attended}
        .run();
  }

  void run() const {
    const auto to_qkv = [y = qkv](Index row, Index n, float sum) { y[row][n] = sum; };
    const auto to_residual = [y = residual](Index row, Index n, float sum) { y[row][n] += sum; };
    for (Index layer = 0; layer < decoder.layer_count; ++layer) {
      const Index first = layer * MODULES;
      normalize(first + ATTENTION_NORM);
      project(first + QKV, normalized, to_qkv);
      attend(decoder.layers[layer].cache);
      project(first + OUTPUT, attended, to_residual);
      normalize(first + MLP_NORM);
      gate(first + GATE_UP);
      project(first + DOWN, inner, to_residual);
    }
  }
};

// Turns embeddings into the last layer's output, in place.
extern "C" void decode(const Decoder* decoder, float* hidden, Index rows, const Element* rotations,
                       const Sequences* sequences, const Run* runs, Index run_count, double epsilon,
                       double scale) {
  const Weights* first = decoder->layers[0].modules;
  const Index width = first[QKV].matrix->inputs;
  const Buffer<Element> normalized(rows, width), qkv(rows, first[QKV].matrix->outputs);
  const Buffer<Element> attended(rows, first[OUTPUT].matrix->inputs);
  const Buffer<Element> inner(rows, first[DOWN].matrix->inputs);
  const Batch batch(rows, runs, run_count);
  const Step step{*decoder,        batch,      *sequences, rotations, float(epsilon), float(scale),
                  {hidden, width}, normalized, qkv,        attended,  inner};
#pragma omp parallel
  step.run();
}
