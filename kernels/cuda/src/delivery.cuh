// Where a pack kernel takes its rows from, and where it stores them: see `Delivery`.
#pragma once
#include "numbers.cuh"

struct alignas(16) Shipment {
  int site, direction, rank, row;
};

struct Delivery {
  Index out;  // an address
  const Shipment* table;
  const Index* distances;
  Index count, first_row;

  template <typename Word>
  INLINE Word* row_of(const Shipment& shipment, Index row_words) const {
    Word* buffer = reinterpret_cast<Word*>(out + distances[shipment.rank]);
    return buffer + (shipment.row - first_row) * row_words;
  }
};
