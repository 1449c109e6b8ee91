#include "attention.h"

#include "activations.h"

constexpr Index QUERIES = 2 * TILE_ROWS;  // They read a head's keys and values together.

void Attention::copy_rotated(const Element* head, Index row, Element* to) const {
  if (!rotations) {
    __builtin_memcpy(to, head, head_size * sizeof(Element));
    return;
  }
  const Index half = head_size / 2;
  const Element *cos = rotations + row * head_size, *sin = cos + half;
#pragma omp simd
  for (Index n = 0; n < half; ++n) {
    to[n] = head[n] * cos[n] - head[half + n] * sin[n];
    to[half + n] = head[half + n] * cos[n] + head[n] * sin[n];
  }
}

// The keys' columns are tokens, and the values' columns are the head's dimensions.
Element* Attention::keys_in(Index block, Index head) const {
  return cache.blocks + block * cache.block_stride + head * cache.head_stride;
}
Element* Attention::values_in(Index block, Index head) const {
  return keys_in(block, head) + cache.block_size * head_size;
}

void Attention::store(Index row, Index head) const {
  const Index slot = sequences.slots[row], block = slot / cache.block_size;
  const Index token = slot % cache.block_size, size = head_size;
  if (slot < 0) return;

  Element key[size];
  copy_rotated(keys[row] + head * size, row, key);
  Word* column = (Word*)(keys_in(block, head) + token / PANEL * PANEL * size) + token % PANEL;
  for (Index k = 0; k < size / PER_WORD; ++k) column[k * PANEL] = ((Word*)key)[k];

  const Element* value = values[row] + head * size;
  for (Index first = 0; first < size; first += PANEL) {
    Word* words = (Word*)(values_in(block, head) + first * cache.block_size);
    words += token / PER_WORD * PANEL;
    const Index columns = least(PANEL, size - first);
#pragma omp simd
    for (Index n = 0; n < columns; ++n) {
#ifdef BFLOAT16
      // A word's first token clears the second's place: a stale NaN there would survive a weight of
      // 0.
      const Word bits = value[first + n].bits;
      words[n] = token % 2 ? (words[n] & 0xffff) | bits << 16 : bits;
#else
      words[n] = __builtin_bit_cast(std::uint32_t, value[first + n]);
#endif
    }
  }
}

// Writes a softmax's numerators, with zeros up to `width`, and returns its denominator.
static float exponentials(const float* scores, Index length, float scale, Element* weights,
                          Index width) {
  float top = scores[0], total = 0;
#pragma omp simd reduction(max : top)
  for (Index n = 0; n < length; ++n) top = scores[n] > top ? scores[n] : top;
#pragma omp simd reduction(+ : total)
  for (Index n = 0; n < length; ++n) {
    const float weight = bounded_exp((scores[n] - top) * scale);
    weights[n] = weight;
    total += weight;
  }
  __builtin_memset(weights + length, 0, (width - length) * sizeof(Element));
  return total;
}

// `first` and `count` number the sequence's queries that share this head, token by token.
void Attention::attend(Index sequence, Index head, Index first, Index count) const {
  const Index group = heads / kv_heads, size = head_size, block_size = cache.block_size;
  const auto row_of = [&](Index n) { return sequences.starts[sequence] + (first + n) / group; };
  const auto column_of = [&](Index n) { return (head * group + (first + n) % group) * size; };
  const auto length_of = [&](Index n) {
    const Index later = is_causal ? sequences.starts[sequence + 1] - 1 - row_of(n) : 0;
    return greatest(1, sequences.lengths[sequence] - later);
  };
  const std::int32_t* blocks = sequences.blocks[sequence];
  const Index length = length_of(count - 1), width = count_of(length, PANEL) * PANEL;

  const Buffer<Element> own(count, size);
  for (Index n = 0; n < count; ++n)
    copy_rotated(queries[row_of(n)] + column_of(n), row_of(n), own[n]);

  const Buffer<float> scores(count, width + PANEL);  // Rows 4 KiB apart would evict each other.
  for (Index token = 0; token < length; token += PANEL) {
    const Element* panel = keys_in(blocks[token / block_size], head) + token % block_size * size;
    multiply(own, count, {panel, size}, scores.from(0, token));
  }

  const Buffer<Element> weights(count, width + PANEL);
  float totals[QUERIES];
  for (Index n = 0; n < count; ++n) {
    totals[n] = exponentials(scores[n], length_of(n), scale, weights[n], width);
  }

  for (Index column = 0; column < size; column += PANEL) {
    alignas(64) float sums[QUERIES][PANEL];
    for (Index token = 0; token < length; token += block_size) {
      const Panel panel{values_in(blocks[token / block_size], head) + column * block_size,
                        least(block_size, length - token)};
      (token ? add_product : multiply)(weights.from(0, token), count, panel, {sums[0], PANEL});
    }
    const Index columns = least(PANEL, size - column);
    for (Index n = 0; n < count; ++n) {
      Element* to = out[row_of(n)] + column_of(n) + column;
#pragma omp simd
      for (Index k = 0; k < columns; ++k) to[k] = sums[n][k] / totals[n];
    }
  }
}

void Attention::run() const {
  // All is stored first, since one sequence may read the prefix that another brings in this step.
#pragma omp for collapse(2) schedule(dynamic)
  for (Index sequence = 0; sequence < sequences.count; ++sequence) {
    for (Index head = 0; head < kv_heads; ++head) {
      for (Index row = sequences.starts[sequence]; row < sequences.starts[sequence + 1]; ++row) {
        store(row, head);
      }
    }
  }
  for (Index sequence = 0; sequence < sequences.count; ++sequence) {
    const Index rows = sequences.starts[sequence + 1] - sequences.starts[sequence];
    const Index count = rows * (heads / kv_heads);
#pragma omp for collapse(2) schedule(dynamic) nowait
    for (Index head = 0; head < kv_heads; ++head) {
      for (Index first = 0; first < count; first += QUERIES) {
        attend(sequence, head, first, least(QUERIES, count - first));
      }
    }
  }
#pragma omp barrier
}

// A tower's: every token sees its whole sequence. Queries, keys and values have the same stride.
extern "C" void full_attention(const Element* queries, const Element* keys, const Element* values,
                               Index stride, Index heads, Index head_size,
                               const Sequences* sequences, const Cache* cache, Element* out,
                               double scale) {
  const Attention attention{heads,          heads,
                            head_size,      float(scale),
                            false,          *sequences,
                            *cache,         {queries, stride},
                            {keys, stride}, {values, stride},
                            nullptr,        {out, heads * head_size}};
#pragma omp parallel
  attention.run();
}
