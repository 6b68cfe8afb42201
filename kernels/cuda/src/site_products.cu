// Sums of products of two arrays' entries at each site, as tables list them.
// Constants: LEFT, RIGHT (entries of a site), SITES (of a block), THREADS, CONJUGATE, and PARTS:
// so many threads share each sum, if there are enough for all sums at once.
//
// Neighbouring threads take the same term of neighbouring sites, so they share their reads of the
// tables, and no order of the entries makes them meet in a bank of shared memory.
#include "numbers.cuh"

using Z = Complex<double>;

struct Args {
  Z* out;
  const Z *left, *right;
  const int *lefts, *rights;
  const Z* weights;
  Index count, sums, terms;
};

// The spare column keeps the transposing writes apart too.
using Column = Z[SITES + 1];

template <int ENTRIES>
INLINE void stage(Column* shared, const Z* values, int sites) {
#pragma unroll 3
  for (int index = threadIdx.x; index < sites * ENTRIES; index += THREADS)
    shared[index % ENTRIES][index / ENTRIES] = values[index];
}

KERNEL __launch_bounds__(THREADS) site_products(ARGS Args args) {
  __shared__ Column left[LEFT], right[RIGHT];
  const Index first = Index(blockIdx.x) * SITES;
  const int sites = args.count - first < SITES ? args.count - first : SITES;
  stage<LEFT>(left, args.left + first * LEFT, sites);
  stage<RIGHT>(right, args.right + first * RIGHT, sites);
  __syncthreads();
  const int site = threadIdx.x % SITES, group = threadIdx.x / SITES, part = group % PARTS;
  const int terms = args.terms, sums = site < sites ? args.sums : 0;
  auto part_of = [&](int sum) {
    Z total = {};
#pragma unroll 4
    for (int term = sum * terms + part; term < (sum + 1) * terms; term += PARTS) {
      const Z factor = right[args.rights[term]][site];
      const Z product = left[args.lefts[term]][site] * (CONJUGATE ? conj(factor) : factor);
      total = mul_add(args.weights[term], product, total);
    }
    return total;
  };
  Z* out = args.out + (first + site) * args.sums;
  if constexpr (PARTS == 1) {
    for (int sum = group; sum < sums; sum += THREADS / SITES) out[sum] = part_of(sum);
  } else {
    __shared__ Z partials[THREADS];
    const int sum = group / PARTS;
    if (sum < sums) partials[threadIdx.x] = part_of(sum);
    __syncthreads();
    if (sum >= sums || part) return;
    Z total = {};
    for (int other = 0; other < PARTS; other++)
      total = total + partials[threadIdx.x + other * SITES];
    out[sum] = total;
  }
}
