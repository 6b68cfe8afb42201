// Moves dense matrices between layouts. Constants: MATRIX (precision).
//
// A matrix is stored like one site of a field: its column is the component and its row the lane,
// both padded.
#include "numbers.cuh"

using Entry = If<MATRIX == HALF, Half2, Complex<float>>;

// One thread for each stored entry.
struct Place {
  Index matrix;
  int row, column;
  INLINE explicit Place(int padded) : matrix(thread_index() / (padded * padded)) {
    const int within = thread_index() % (padded * padded);
    row = within / 2 % padded;
    column = within / (2 * padded) * 2 + within % 2;
  }
};

// `values` is (listed site, slot, row, column).
struct ListArgs {
  Complex<float>* stored;
  Complex<float>* values;
  const int* sites;
  Index count, slots, size, padded, unload;
};

KERNEL move_listed(ARGS ListArgs args) {
  const Place at(args.padded);
  if (at.matrix >= args.count * args.slots) return;
  const Index matrix = args.sites[at.matrix / args.slots] * args.slots + at.matrix % args.slots;
  Complex<float>& stored = args.stored[matrix * args.padded * args.padded +
                                       entry_offset(at.column, at.row, args.padded)];
  const int row = plain_index(at.row, args.size), column = plain_index(at.column, args.size);
  if (row < 0 || column < 0) {
    if (!args.unload) stored = {};
    return;
  }
  Complex<float>& value = args.values[(at.matrix * args.size + row) * args.size + column];
  if (args.unload) {
    value = stored;
  } else {
    stored = value;
  }
}

// Two rows of a quad: entry (row, column) is z[2 row + column].
struct alignas(16) Square {
  Entry z[4];
};

struct AdjointArgs {
  Square* out;
  const Square* links;
  const Square* ghost;
  const int* neighbours;
  Index volume, slots, first_ghost, quads;
};

// The adjoint stencil's link d at x is the adjoint of the opposite link at x + d. A block takes
// one.
KERNEL adjoint_links(ARGS AdjointArgs args) {
  const unsigned quads = args.quads, squares = quads * quads, slots = args.slots;
  const Index neighbour = args.neighbours[blockIdx.x];
  const Square* site = neighbour < args.volume
                           ? args.links + neighbour * slots * squares
                           : args.ghost + (neighbour - args.first_ghost) * slots * squares;
  const Square* link = site + (blockIdx.x + slots / 2) % slots * squares;
  for (unsigned n = threadIdx.x; n < squares; n += blockDim.x) {
    const Square from = link[n % quads * quads + n / quads];
    args.out[Index(blockIdx.x) * squares + n] = {conj(from.z[0]), conj(from.z[2]), conj(from.z[1]),
                                                 conj(from.z[3])};
  }
}

struct alignas(16) LanePair {
  HalfQuad lanes[2];
};

struct LowerArgs {
  LanePair* out;
  const Quad<float>* source;
  Index pairs, lanes;
};

// Rounds quads to 16 bits. An odd number of lanes gains one of zeros.
KERNEL lower_quads(ARGS LowerArgs args) {
  const Index pair = thread_index(), row_pairs = (args.lanes + 1) / 2;
  if (pair >= args.pairs) return;
  const bool is_odd = args.lanes % 2;
  const Quad<float>* from = args.source + 2 * pair - (is_odd ? pair / row_pairs : 0);
  const Quad<float> first = from[0],
                    second = is_odd && (pair + 1) % row_pairs == 0 ? Quad<float>{} : from[1];
  LanePair lowered;
  narrow(first, lowered.lanes[0]);
  narrow(second, lowered.lanes[1]);
  args.out[pair] = lowered;
}
