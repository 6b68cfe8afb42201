// DeGrand-Rossi gamma matrices, and the layouts of links and site terms.
#pragma once
#include "numbers.cuh"

// Row `spin` of γμ has one entry: i^gamma_power in this column.
INLINE int gamma_column(int mu, int spin) { return mu < 2 ? 3 - spin : spin ^ 2; }
INLINE int gamma_power(int mu, int spin) {
  constexpr unsigned POWERS = 0x00'7d'82'f5;  // two bits for each spin, a byte for each μ
  return POWERS >> (8 * mu + 2 * spin) & 3;
}

// The same for the ∓γμ of the projector that goes with a direction.
INLINE int projector_power(int direction, int spin, bool dagger) {
  return gamma_power(direction % 4, spin) + ((direction < 4) != dagger ? 2 : 0);
}

// The two independent spins of (1 ∓ γμ) ψ.
template <typename T>
INLINE void project(const Complex<T> (&spinor)[12], int direction, bool dagger,
                    Complex<T> (&half)[6]) {
  UNROLL for (int i = 0; i < 6; i++) {
    const int spin = i / 3, partner = 3 * gamma_column(direction % 4, spin) + i % 3;
    half[i] = spinor[i] + times_i_power(projector_power(direction, spin, dagger), spinor[partner]);
  }
}

template <int COUNT, typename T>
INLINE void load_components(const Quad<T>* quads, int lanes, Complex<T> (&out)[COUNT]) {
  UNROLL for (int q = 0; q < COUNT / 2; q++) {
    const Quad<T> quad = quads[q * lanes];
    out[2 * q] = quad.z[0];
    out[2 * q + 1] = quad.z[1];
  }
}

// Links and site terms interleave the quads of GROUP sites, so that neighbouring threads read
// neighbouring memory and a site's quads lie at constant offsets.
[[maybe_unused]] constexpr int GROUP = 16;
INLINE Index first_quad(unsigned site, int quads) {
  return Index(site / GROUP) * (quads * GROUP) + site % GROUP;
}

// A site's four links lie row by row. When two rows are stored, the lowest bit of the first
// number tells which of a direction's two factors rebuilds the third.
INLINE constexpr int link_quads(bool compressed) { return compressed ? 3 : 5; }

// A site term is two chiral blocks. A Hermitian block holds its diagonal as three pairs,
// then the entries below it; a general one holds all 36.
enum BlockKind { NO_BLOCKS, HERMITIAN, GENERAL };
INLINE constexpr int block_quads(int kind) { return kind == GENERAL ? 18 : 9; }
INLINE int below_diagonal(int row, int column) { return 3 + row * (row - 1) / 2 + column; }

template <typename Stored>
struct TermArgs {
  const Stored* blocks;
  double shift_re, shift_im;
};

// out = term · in for one chirality. A site's quads lie STRIDE apart.
template <int KIND, bool SHIFTED, bool DAGGER, int STRIDE = GROUP, typename Stored, typename T>
INLINE void apply_term(const TermArgs<Stored>& term, int site, int chirality, const Complex<T>* in,
                       Complex<T>* out) {
  Complex<T> shift = {};
  if constexpr (SHIFTED) {
    const double twist = (chirality == 1) != DAGGER ? -term.shift_im : term.shift_im;
    shift = convert<T>(Complex<double>{term.shift_re, twist});
  }
  if constexpr (KIND == NO_BLOCKS) {
    UNROLL for (int i = 0; i < 6; i++) out[i] = SHIFTED ? shift * in[i] : in[i];
  } else {
    constexpr int QUADS = block_quads(KIND);
    Quad<T> quads[QUADS];
    const Stored* block = term.blocks + first_quad(site, 2 * QUADS) + chirality * QUADS * STRIDE;
    UNROLL for (int q = 0; q < QUADS; q++) expand(Stored(block[q * STRIDE]), quads[q]);
    auto pair = [&](int index) { return quads[index / 2].z[index % 2]; };
    UNROLL for (int row = 0; row < 6; row++) {
      if constexpr (KIND == HERMITIAN) {
        out[row] = (row % 2 ? pair(row / 2).im : pair(row / 2).re) * in[row];
      } else {
        out[row] = (DAGGER ? conj(pair(7 * row)) : pair(7 * row)) * in[row];
      }
      if constexpr (SHIFTED) out[row] = mul_add(shift, in[row], out[row]);
      UNROLL for (int column = 0; column < 6; column++) {
        if (column == row) continue;
        Complex<T> entry;
        if constexpr (KIND == HERMITIAN) {
          entry = column < row ? pair(below_diagonal(row, column))
                               : conj(pair(below_diagonal(column, row)));
        } else {
          entry = DAGGER ? conj(pair(6 * column + row)) : pair(6 * row + column);
        }
        out[row] = mul_add(entry, in[column], out[row]);
      }
    }
  }
}
