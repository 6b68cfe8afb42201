// One step of stout smearing: U → exp(Z) U.
#include "su3.cuh"

struct Args {
  Matrix* out;
  double weight;
  LinkArray gauge;
};

// A Taylor series that has converged to rounding, on an argument halved until it is small.
INLINE Matrix exponential(Matrix argument) {
  int halvings = 0;
  for (double size = trace(argument * adjoint(argument)).re; size > 0.25 && halvings < 64;
       size /= 4)
    halvings++, argument = 0.5 * argument;
  Matrix result = identity();
#pragma unroll 1
  for (int order = 15; order > 0; order--)
    result = identity() + (1.0 / order) * (argument * result);
#pragma unroll 1
  for (; halvings > 0; halvings--) result = result * result;
  return result;
}

KERNEL stout(ARGS Args args) {
  const Index site = thread_index() / 4;
  const int mu = thread_index() % 4;
  if (site >= args.gauge.interior_sites()) return;
  const int position = args.gauge.position_of(site);
  const Matrix link = args.gauge.links[Index(position) * 4 + mu];
  const Matrix omega = args.gauge.staple_sum(position, mu) * adjoint(link);
  Matrix generator = (args.weight / 2) * (omega + -1.0 * adjoint(omega));
  const Z mean = (1.0 / 3) * trace(generator);
  UNROLL for (int i = 0; i < 3; i++) generator.at[i][i] = generator.at[i][i] - mean;
  args.out[thread_index()] = exponential(generator) * link;
}
