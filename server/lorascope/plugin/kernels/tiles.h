// The one matrix product that all kernels use. A matrix is stored as panels of a few columns, and
// multiplied in tiles whose sums fit in the registers.
#pragma once

#include <immintrin.h>

#include <cstdint>

using Index = std::int64_t;
using Word = std::uint32_t __attribute__((aligned(2), may_alias));

#ifdef __AVX512F__
constexpr Index LANES = 16;
constexpr int TILE_ROWS = 12;
#else
constexpr Index LANES = 8;
constexpr int TILE_ROWS = 5;
#endif
constexpr Index PANEL = 2 * LANES;

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef std::uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

// The engine's number format. Sums are always float32.
#ifdef BFLOAT16
struct Element {
  std::uint16_t bits;  // The upper half of a float32.

  void operator=(float value) {  // To the nearest, ties to even.
    const auto whole = __builtin_bit_cast(std::uint32_t, value);
    bits = (whole + 0x7fff + (whole >> 16 & 1)) >> 16;
  }
  operator float() const { return __builtin_bit_cast(float, std::uint32_t{bits} << 16); }
};
#else
using Element = float;
#endif
constexpr Index PER_WORD = sizeof(Word) / sizeof(Element);

inline Index least(Index one, Index other) { return one < other ? one : other; }
inline Index greatest(Index one, Index other) { return one > other ? one : other; }
inline Index count_of(Index size, Index unit) { return (size + unit - 1) / unit; }

// Rows that lie `stride` apart.
template <class Value>
struct Rows {
  Value* first;
  Index stride;

  Value* operator[](Index row) const { return first + row * stride; }
  Rows from(Index row, Index column = 0) const { return {(*this)[row] + column, stride}; }
  operator Rows<const Value>() const { return {first, stride}; }
};

// For each word of inputs, a word for each of PANEL columns. A narrow panel has bfloat16 weights
// for float32 inputs, so there a word holds two columns: n and n + LANES.
struct Panel {
  const void* words;
  Index inputs;
  bool is_narrow = false;
};

// y = x @ panel, and y += x @ panel.
void multiply(Rows<const Element> x, Index rows, Panel panel, Rows<float> y);
void add_product(Rows<const Element> x, Index rows, Panel panel, Rows<float> y);

// Scratch memory, left as it was found.
template <class Value>
struct Buffer : Rows<Value> {
  Buffer(Index rows, Index width) : Rows<Value>{new Value[rows * width], width} {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { delete[] this->first; }
};
