// The layout of ColourLinks: [group of sites][word][site of the group].
//
// A site's numbers run over direction, row and column, and fill words of 16 bytes. One word of a
// group fills a cache line, so a warp's loads are whole lines however few vectors there are.
#pragma once
#include "numbers.cuh"

[[maybe_unused]] constexpr int LINK_GROUP = 8;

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
