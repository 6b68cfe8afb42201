// A weighted sum of a field and its eight covariant shifts, in double precision.
// Constant: COMPONENTS. A thread makes the three colours of one site, spin and vector.
#include "su3.cuh"

struct Args {
  Z* out;
  const Z *source, *ghost;
  const int *table, *listed;
  const Matrix* links;
  const int *positions, *last_slice;
  const Z* weights;  // (direction, whether the link starts on the last slice)
  double own;
  Index count, volume, first_ghost, vectors, quads;
};

KERNEL covariant_sum(ARGS Args args) {
  constexpr int SPINS = COMPONENTS / 3, FIRST_HALF = (COMPONENTS + 1) / 2;
  const int vectors = args.vectors, vector = thread_index() % vectors;
  const Index row = thread_index() / vectors, item = row / SPINS;
  if (item >= args.count) return;
  const Index site = args.listed ? args.listed[item] : item, stride = 2 * args.quads * vectors;
  int offsets[3];
  Z total[3];
  UNROLL for (int colour = 0; colour < 3; colour++) {
    const int component = 3 * (row % SPINS) + colour;
    const int padded = component + (component >= FIRST_HALF ? FIRST_HALF % 2 : 0);
    offsets[colour] = entry_offset(padded, vector, vectors);
    total[colour] = args.own * args.source[site * stride + offsets[colour]];
  }
#pragma unroll 2
  for (int direction = 0; direction < 8; direction++) {
    const int mu = direction % 4;
    const Index other = args.table[site * 8 + direction], owner = direction < 4 ? site : other;
    const Z weight = args.weights[2 * direction + (args.last_slice[owner] >> mu & 1)];
    if (weight.re == 0 && weight.im == 0) continue;
    const Matrix stored = args.links[Index(args.positions[owner]) * 4 + mu];
    const Matrix link = direction < 4 ? stored : adjoint(stored);
    const Z* there = other < args.volume ? args.source + other * stride
                                         : args.ghost + (other - args.first_ghost) * stride;
    UNROLL for (int j = 0; j < 3; j++) {
      const Z value = weight * there[offsets[j]];
      UNROLL for (int i = 0; i < 3; i++) total[i] = mul_add(link.at[i][j], value, total[i]);
    }
  }
  UNROLL for (int colour = 0; colour < 3; colour++) {
    args.out[site * stride + offsets[colour]] = total[colour];
  }
}
