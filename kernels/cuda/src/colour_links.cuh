// The layout of ColourLinks: [group of sites][word][site of the group].
//
// A site's numbers run over place, row and column, and fill words of 16 bytes. One word of a
// group fills a cache line, so a warp's loads are whole lines however few vectors there are.
#pragma once
#include "numbers.cuh"

[[maybe_unused]] constexpr int LINK_GROUP = 8;

// Directions that differ by 4 have neighbouring places. They step along one axis, so the sites of a
// tile fetch the same neighbours for them, and do so while those are still in the L1 cache.
INLINE int place_of(int direction, int directions) {
  return direction % 4 * (directions / 4) + direction / 4;
}
INLINE int direction_at(int place, int directions) {
  return place / (directions / 4) + place % (directions / 4) * 4;
}

template <int PRECISION>
struct alignas(16) LinkWord {
  using Number = If<PRECISION == HALF, Half2, Complex<Lane<PRECISION>>>;
  static constexpr int NUMBERS = 16 / sizeof(Number);
  Number z[NUMBERS];

  // A site's later words follow LINK_GROUP apart.
  static INLINE Index first(int site, int directions) {
    return Index(site / LINK_GROUP) * (9 * directions / NUMBERS * LINK_GROUP) + site % LINK_GROUP;
  }
};
