// Attention over a paged cache, whose keys and values are stored as panels.
#pragma once

#include "tiles.h"

// attention.py writes these structures, as 64-bit words in this order.
struct Cache {
  Element* blocks;
  Index block_stride, head_stride;
  Index block_size;  // A multiple of PANEL.
};
struct Sequences {
  Index count;
  const std::int32_t *starts, *lengths;  // Of their rows in this step; with all earlier tokens.
  Rows<const std::int32_t> blocks;
  const Index* slots;  // Each row's place in the cache, or -1.
};

// Every thread of a team calls `run`, and they share the work.
struct Attention {
  Index heads, kv_heads, head_size;
  float scale;
  bool is_causal;
  Sequences sequences;
  Cache cache;
  Rows<const Element> queries, keys, values;
  const Element* rotations;  // For each row, half a head of cosines and then the sines; or null.
  Rows<Element> out;

  void run() const;

 private:
  void copy_rotated(const Element* head, Index row, Element* to) const;
  Element* keys_in(Index block, Index head) const;
  Element* values_in(Index block, Index head) const;
  void store(Index row, Index head) const;
  void attend(Index sequence, Index head, Index first, Index count) const;
};
