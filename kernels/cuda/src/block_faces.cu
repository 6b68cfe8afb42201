// Lists the members of a block that have a hop in each slot. A slot's row is the count, then these.
#include "numbers.cuh"

struct Args {
  int* faces;
  const unsigned* hops;
  Index width;
};

KERNEL block_faces(ARGS Args args) {
  int* face = args.faces + blockIdx.x * (args.width + 1);
  const unsigned* hops = args.hops + blockIdx.x * args.width;
  int count = 0;
  for (Index first = 0; first < args.width; first += 32) {
    const Index member = first + threadIdx.x;
    const int listed = member < args.width && hops[member];
    int before = count;
    for (int lane = 0; lane < 32; lane++) {
      const int other = __shfl_sync(~0u, listed, lane);
      count += other;
      if (lane < threadIdx.x) before += other;
    }
    if (listed) face[1 + before] = member;
  }
  if (threadIdx.x == 0) face[0] = count;
}
