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

struct AdjointArgs {
  Entry* out;
  const Entry* links;
  const Entry* ghost;
  const int* neighbours;
  Index volume, slots, first_ghost, padded;
};

// The adjoint stencil's link d at x is the adjoint of the opposite link at x + d.
KERNEL adjoint_links(ARGS AdjointArgs args) {
  const Place at(args.padded);
  if (at.matrix >= args.volume * args.slots) return;
  const Index neighbour = args.neighbours[at.matrix], entries = args.padded * args.padded;
  const Entry* site = neighbour < args.volume
                          ? args.links + neighbour * args.slots * entries
                          : args.ghost + (neighbour - args.first_ghost) * args.slots * entries;
  const Index opposite = (at.matrix + args.slots / 2) % args.slots;
  args.out[thread_index()] =
      conj(site[opposite * entries + entry_offset(at.row, at.column, args.padded)]);
}
