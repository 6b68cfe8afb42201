// Sums of W† · UV on the tensor cores, where each thread has both factors for a site and a vector.
//
// A warp has four sites and a tile of eight vectors, and a team of TILES warps a panel of vectors.
// UV gives the columns and stays in its warp. W gives the rows and is shared by the team.
// Unless ROUGH, operands have a head and a tail, as in tensor.cuh.
#pragma once
#include "spin_pairs.cuh"

constexpr int SITES = 4, PANEL = 8 * TILES, TEAM_THREADS = SITES * PANEL, PARTS = ROUGH ? 1 : 2;

using Pair = If<ROUGH, Half2, Float2>;
using Chiral = SpinPairs<Pair>;

INLINE int own_team() { return threadIdx.x / TEAM_THREADS; }
INLINE int own_tile() { return threadIdx.x / 32 % TILES; }
INLINE int own_site() { return threadIdx.x / 8 % SITES; }
INLINE int own_vector() { return 8 * own_tile() + threadIdx.x % 8; }

// The two spins of one colour: the head, then any tail.
struct alignas(8 * PARTS) Operand {
  Complex<Half2> parts[PARTS];
};

INLINE Operand operand_of(Complex<Half2> pair) { return {{pair}}; }
INLINE Operand operand_of(Complex<Float2> pair) {
  auto head = [](Float2 x) { return pack_halves(x.low, x.high); };
  auto tail = [&](Float2 x) {
    return pack_halves(x.low - low_float(head(x)), x.high - high_float(head(x)));
  };
  Operand out;
  out.parts[PARTS - 1] = {tail(pair.re), tail(pair.im)};
  out.parts[0] = {head(pair.re), head(pair.im)};
  return out;
}

// Both chiralities of the columns, as one chirality of the rows meets them.
struct Columns {
  Operand colours[2][3];

  // Loads are fastest with the vector in a lane's low bits, but the tensor cores sum over those.
  INLINE explicit Columns(const Chiral (&uv)[2]) {
    const int source = threadIdx.x % SITES * 8 + threadIdx.x % 32 / SITES;
    auto fetch = [&](Half2 pair) { return Half2{__shfl_sync(~0u, pair.bits, source)}; };
    UNROLL for (int c = 0; c < 2; c++) {
      UNROLL for (int a = 0; a < 3; a++) {
        const Operand own = operand_of(uv[c].colours[a]);
        UNROLL for (int p = 0; p < PARTS; p++) {
          colours[c][a].parts[p] = {fetch(own.parts[p].re), fetch(own.parts[p].im)};
        }
      }
    }
  }
};

// One chirality of a team's rows, in shared memory.
struct Rows {
  Operand colours[3][TEAM_THREADS];

  // Free of bank conflicts both when written and when read.
  static INLINE int index(int tile, int site, int vector) {
    return 32 * tile + 8 * site + (vector ^ site);
  }

  INLINE void write(const Chiral& w) {
    const int own = index(own_tile(), own_site(), threadIdx.x % 8);
    UNROLL for (int a = 0; a < 3; a++) colours[a][own] = operand_of(w.colours[a]);
  }

  // In such an order that neighbouring threads end up with neighbouring rows.
  INLINE Operand read(int colour, int tile) const {
    const int vector = threadIdx.x / 4 % 2 * 4 + threadIdx.x / 8 % 4;
    return colours[colour][index(tile, threadIdx.x % SITES, vector)];
  }
};

// A thread's four entries of a tile of rows, in its warp's columns of both chiralities.
struct Sum {
  float re[4], im[4];

  static INLINE int row(int entry) { return entry % 2 * 4 + threadIdx.x % 4; }
  static INLINE int column() { return threadIdx.x % 32 / 4; }
  static INLINE int column_chirality(int entry) { return entry / 2; }
};

INLINE void add_products(const Rows& rows, const Columns& columns, Sum (&sums)[TILES]) {
  auto negated = [](Half2 pair) { return Half2{pair.bits ^ 0x80008000}; };
  // The tensor cores round toward zero, so only a rough sum stays in them.
  Sum brief[TILES] = {};
  Sum(&into)[TILES] = ROUGH ? sums : brief;
  UNROLL for (int a = 0; a < 3; a++) {
    Operand operands[TILES];
    UNROLL for (int t = 0; t < TILES; t++) operands[t] = rows.read(a, t);
    UNROLL for (int product = 2 * PARTS - 2; product >= 0; product--) {
      const Complex<Half2> upper = columns.colours[0][a].parts[product / 2];
      const Complex<Half2> lower = columns.colours[1][a].parts[product / 2];
      UNROLL for (int t = 0; t < TILES; t++) {
        const Complex<Half2> row = operands[t].parts[product % 2];
        mma_half(into[t].re, upper.re, lower.re, upper.im, lower.im, row.re, row.im);
        // Turning the columns by i takes fewer instructions, and turning the rows fewer registers.
        if (ROUGH) {
          mma_half(into[t].im, upper.im, lower.im, negated(upper.re), negated(lower.re), row.re,
                   row.im);
        } else {
          mma_half(into[t].im, upper.re, lower.re, upper.im, lower.im, negated(row.im), row.re);
        }
      }
    }
  }
  if (ROUGH) return;
  UNROLL for (int t = 0; t < TILES; t++) {
    UNROLL for (int i = 0; i < 4; i++) {
      sums[t].re[i] += brief[t].re[i];
      sums[t].im[i] += brief[t].im[i];
    }
  }
}
