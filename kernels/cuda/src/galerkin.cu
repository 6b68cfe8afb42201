// Coarse links Y and site matrices X by UV and VUV, both on the tensor cores and in registers.
//
// A warp owns TILES × TILES tiles of one pair of chiralities in one slot of one block, so no two
// warps add to the same number. Slots 0..7 are Y, and sum over a face of the block. Slot 8 is X:
// all of a site's inner hops are summed by UV first, so they need only one VUV.
//
// Constants: WILSON (else a dense stencil), FINE_QUADS (per chirality), VECTORS, TILES, GHOSTS,
// DIRECT (the fine diagonal is added to X; else X starts from 1, and a Wilson term multiplies UV),
// BLOCKS, SHIFTED (the Wilson term), THREADS, RESIDENT_BLOCKS.
#include "spin.cuh"
#include "tensor.cuh"

struct Args {
  Quad<float>* coarse_links;
  Quad<float>* coarse_diagonal;
  const Quad<float>* basis;
  const Quad<float>* ghost;
  const Quad<float>* links;
  const int* neighbours;
  const int* members;
  const int* leaving;
  Index blocks, width, volume, first_ghost;
  double kappa, shift_re, shift_im;
  TermArgs<Quad<float>> diagonal;
};

constexpr int STEPS = (FINE_QUADS + 3) / 4;
constexpr int COARSE_QUADS = (VECTORS + 1) / 2;
constexpr int GROUPS = (VECTORS + 8 * TILES - 1) / (8 * TILES);
constexpr int INSIDE = 8;

// Which part of a fine matrix a thread loads: row and quad within a pair of chiralities.
struct Place {
  int row_chirality, column_chirality, row, quad;
  INLINE bool exists() const { return row < 2 * FINE_QUADS && quad < FINE_QUADS; }
};

INLINE Quad<float> dense_entries(const Quad<float>* matrices, Index matrix, Place at) {
  const int row = at.row_chirality * 2 * FINE_QUADS + at.row;
  const int quad = at.column_chirality * FINE_QUADS + at.quad;
  return matrices[(matrix * 2 * FINE_QUADS + quad) * 4 * FINE_QUADS + row];
}

// Entries of (1 ∓ γμ) ⊗ U.
INLINE Quad<float> wilson_entries(const Args& args, int site, int neighbour, int direction,
                                  Place at) {
  const int mu = direction % 4, spin = 2 * at.row_chirality + at.row / 3, a = at.row % 3;
  const bool forward = direction < 4, mixes = at.row_chirality != at.column_chirality;
  const int partner = (mixes ? gamma_column(mu, spin) : spin) % 2;
  const int power = mixes ? projector_power(direction, spin, false) : 0;
  const Quad<float>* link =
      args.links + first_quad(forward ? site : neighbour, 20) + mu * 5 * GROUP;
  Quad<float> out = {};
  UNROLL for (int i = 0; i < 2; i++) {
    const int column = 2 * at.quad + i, b = column % 3, entry = forward ? 3 * a + b : 3 * b + a;
    if (column / 3 != partner) continue;
    const Complex<float> value = link[entry / 2 * GROUP].z[entry % 2];
    out.z[i] = times_i_power(power, forward ? value : conj(value));
  }
  return out;
}

INLINE Quad<float> term_entries(const TermArgs<Quad<float>>& term, int site, Place at) {
  auto pair = [&](int index) {
    const int quad = at.row_chirality * block_quads(BLOCKS) + index / 2;
    return term.blocks[first_quad(site, 2 * block_quads(BLOCKS)) + quad * GROUP].z[index % 2];
  };
  Quad<float> out = {};
  UNROLL for (int i = 0; i < 2; i++) {
    const int row = at.row, column = 2 * at.quad + i;
    Complex<float> value = {};
    if constexpr (BLOCKS == GENERAL) {
      value = pair(6 * row + column);
    } else if constexpr (BLOCKS == HERMITIAN) {
      value = pair(row == column ? row / 2 : below_diagonal(max(row, column), min(row, column)));
      if (row < column) value = conj(value);
      if (row == column) value = {row % 2 ? value.im : value.re, 0};
    }
    if (SHIFTED && row == column) {
      const float twist = at.row_chirality ? -term.shift_im : term.shift_im;
      value = value + Complex<float>{float(term.shift_re), twist};
    }
    out.z[i] = value;
  }
  return out;
}

INLINE void load_basis(const Args& args, int site, int chirality, int quad, int first_vector,
                       Quad<float> (&out)[TILES]) {
  constexpr int SITE_SIZE = 2 * FINE_QUADS * VECTORS;
  const Quad<float>* quads = GHOSTS && site >= args.volume
                                 ? args.ghost + (site - args.first_ghost) * SITE_SIZE
                                 : args.basis + Index(site) * SITE_SIZE;
  UNROLL for (int t = 0; t < TILES; t++) {
    const int vector = first_vector + 8 * t + fragment_column();
    out[t] = {};
    if (quad < FINE_QUADS && vector < VECTORS)
      out[t] = quads[(chirality * FINE_QUADS + quad) * VECTORS + vector];
  }
}

INLINE void add_products(Quad<float> matrix, const Quad<float> (&columns)[TILES],
                         Tile (&sums)[TILES]) {
  const Operands<HalfQuad, TILES> operands(columns);
  if constexpr (WILSON) {
    operands.add_briefly(matrix, sums);
  } else {
    operands.add(matrix, sums);
  }
}

// Eight rows of the fine operator applied to V at one site, using only the hops in `directions`.
INLINE void uv_step(const Args& args, int site, int neighbours, int directions, bool inside,
                    Place at, int first_vector, Tile (&uv)[TILES]) {
  Quad<float> columns[TILES];
#pragma unroll(WILSON ? 8 : 1)
  for (int direction = 0; direction < 8; direction++) {
    if (!(directions >> direction & 1)) continue;
    const int neighbour = __shfl_sync(~0u, neighbours, direction);
#pragma unroll(STEPS > 3 ? 2 : STEPS)
    for (int step = 0; step < STEPS; step++) {
      at.quad = 4 * step + fragment_quad();
      load_basis(args, neighbour, at.column_chirality, at.quad, first_vector, columns);
      Quad<float> link = {};
      if (at.exists())
        link = WILSON ? wilson_entries(args, site, neighbour, direction, at)
                      : dense_entries(args.links, Index(site) * 8 + direction, at);
      add_products(link, columns, uv);
    }
  }
  if constexpr (WILSON && !DIRECT) {
    at.quad = fragment_quad();
    UNROLL for (int t = 0; t < TILES; t++) columns[t] = uv[t].quad(), uv[t] = {};
    add_products(at.exists() ? term_entries(args.diagonal, site, at) : Quad<float>{}, columns, uv);
  }
  if (!inside) return;
  UNROLL for (int t = 0; t < TILES; t++) {
    UNROLL for (int i = 0; i < 4; i++) uv[t].c[i] *= -float(args.kappa);
  }
  if (!DIRECT || (WILSON && at.row_chirality != at.column_chirality)) return;
  for (int step = 0; step < STEPS; step++) {
    at.quad = 4 * step + fragment_quad();
    load_basis(args, site, at.column_chirality, at.quad, first_vector, columns);
    Quad<float> entries = {};
    if (at.exists())
      entries = WILSON ? term_entries(args.diagonal, site, at)
                       : dense_entries(args.diagonal.blocks, site, at);
    add_products(entries, columns, uv);
  }
}

KERNEL __launch_bounds__(THREADS, RESIDENT_BLOCKS) galerkin(ARGS Args args) {
  Index job = thread_index() / WARP;
  auto take = [&](int choices) {
    const int choice = job % choices;
    job /= choices;
    return choice;
  };
  const int row_chirality = take(2), column_chirality = take(2);
  const int first_row = take(GROUPS) * 8 * TILES, first_column = take(GROUPS) * 8 * TILES;
  const int slot = INSIDE - take(9);
  const Index block = job;
  if (block >= args.blocks) return;

  // Matrices are stored with the row as the lane, so UV is VUV's left operand.
  Tile sums[TILES][TILES] = {};
  for (int member = 0; member < args.width; member++) {
    const int leaving = args.leaving[member];
    const int directions = slot == INSIDE ? ~leaving & 255 : leaving & 1 << slot;
    if (slot != INSIDE && !directions) continue;
    const int site = args.members[block * args.width + member];
    const int neighbours = args.neighbours[Index(site) * 8 + threadIdx.x % 8];
    for (int step = 0; step < STEPS; step++) {
      Quad<float> rows[TILES];
      load_basis(args, site, row_chirality, 4 * step + fragment_quad(), first_row, rows);
      Tile uv[TILES] = {};
      const Place at = {row_chirality, column_chirality, 8 * step + fragment_column(), 0};
      uv_step(args, site, neighbours, directions, slot == INSIDE, at, first_column, uv);
      UNROLL for (int r = 0; r < TILES; r++) rows[r] = conj(rows[r]);
      const Operands<HalfQuad, TILES> operands(rows);
      UNROLL for (int c = 0; c < TILES; c++) operands.add(uv[c].quad(), sums[c]);
    }
  }

  constexpr int LANES = 4 * COARSE_QUADS, MATRIX_SIZE = 2 * COARSE_QUADS * LANES;
  Quad<float>* out = slot == INSIDE ? args.coarse_diagonal + block * MATRIX_SIZE
                                    : args.coarse_links + (block * 8 + slot) * MATRIX_SIZE;
  const Complex<float> shift = {float(args.shift_re + !DIRECT),
                                float(row_chirality ? -args.shift_im : args.shift_im)};
  UNROLL for (int c = 0; c < TILES; c++) {
    UNROLL for (int r = 0; r < TILES; r++) {
      const int row = first_row + 8 * r + fragment_column();
      const int quad = first_column / 2 + 4 * c + fragment_quad();
      if (row >= 2 * COARSE_QUADS || quad >= COARSE_QUADS) continue;
      Quad<float> value = sums[c][r].quad();
      const bool diagonal = slot == INSIDE && row_chirality == column_chirality && row < VECTORS;
      UNROLL for (int i = 0; i < 2; i++) {
        if (diagonal && row == 2 * quad + i) value.z[i] = value.z[i] + shift;
      }
      const int lane = row_chirality * 2 * COARSE_QUADS + row;
      out[(column_chirality * COARSE_QUADS + quad) * LANES + lane] = value;
    }
  }
}
